#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/collections.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace gradloom::text::jinja {
namespace {

void refuse_overflow(bool overflows) { check(!overflows, "an integer is past the limit of 64 bits"); }

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) refuse_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) refuse_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

int64_t integer_arithmetic(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case Operator::kAdd: refuse_overflow(__builtin_add_overflow(a, b, &result)); return result;
    case Operator::kSubtract: refuse_overflow(__builtin_sub_overflow(a, b, &result)); return result;
    case Operator::kMultiply: refuse_overflow(__builtin_mul_overflow(a, b, &result)); return result;
    case Operator::kPower: return integer_power(a, b);
    default: break;
  }
  check(b != 0, "division by zero");
  refuse_overflow(a == INT64_MIN && b == -1);
  // Python rounds the quotient down, and C++ towards zero.
  const bool was_rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return op == Operator::kModulo ? a % b + (was_rounded_up ? b : 0) : a / b - (was_rounded_up ? 1 : 0);
}

double float_arithmetic(Operator op, double a, double b) {
  switch (op) {
    case Operator::kAdd: return a + b;
    case Operator::kSubtract: return a - b;
    case Operator::kMultiply: return a * b;
    case Operator::kPower:
      check(std::isfinite(std::pow(a, b)), "a power is not a finite number");
      return std::pow(a, b);
    default: break;
  }
  check(b != 0, "division by zero");
  if (op == Operator::kDivide) return a / b;
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == Operator::kModulo ? std::copysign(remainder, b) : std::copysign(std::round((a - remainder) / b), a / b);
}

bool is_repeatable(const Value& value) { return value.is(Kind::kString, Kind::kList, Kind::kTuple); }

Value repeated(Workspace& space, const Value& part, int64_t times) {
  if (times <= 0) return {part.kind, part.data, 0};
  if (times == 1) return {part.kind, part.data, part.size};
  const Value half = repeated(space, part, times / 2);
  const Value even = space.concatenate(half, half);
  return times % 2 == 0 ? even : space.concatenate(even, part);
}

Value added(Workspace& space, const Value& left, const Value& right) {
  if (left.kind != right.kind) fail("{} cannot be added to {}", describe(right), describe(left));
  if (!left.is_markup && !right.is_markup) return space.concatenate(left, right);
  Value markup = space.concatenate(escape_html(space, left), escape_html(space, right));
  markup.is_markup = true;
  return markup;
}

Value arithmetic(Workspace& space, Operator op, const Value& left, const Value& right) {
  if (op == Operator::kAdd && is_repeatable(left)) return added(space, left, right);
  if (op == Operator::kMultiply && is_repeatable(left)) return repeated(space, left, right.as_integer());
  if (op == Operator::kMultiply && is_repeatable(right)) return repeated(space, right, left.as_integer());
  if (op == Operator::kModulo && left.is(Kind::kString)) {
    const Items arguments = right.is(Kind::kTuple) ? right.items() : Items(&right, 1);
    return space.capture([&] { print_percent_format(space, left.text(), arguments); });
  }
  if (op == Operator::kAdd && !left.is_number()) fail("{} cannot be added to {}", describe(right), describe(left));
  const bool stays_integral = left.is_integral() && right.is_integral() && op != Operator::kDivide &&
                              (op != Operator::kPower || right.integer >= 0);
  if (stays_integral) return integer_arithmetic(op, left.integer, right.integer);
  return float_arithmetic(op, left.as_float(), right.as_float());
}

// A long double holds any integer exactly.
long double widened(const Value& number) {
  return number.is(Kind::kFloat) ? static_cast<long double>(number.real) : static_cast<long double>(number.integer);
}

}  // namespace

Value operate(Workspace& space, Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::kConcatenate: return space.concatenate(to_str(space, left), to_str(space, right));
    case Operator::kEqual: return equal(space, left, right);
    case Operator::kNotEqual: return !equal(space, left, right);
    case Operator::kLess: return std::is_lt(compare(space, left, right));
    case Operator::kLessOrEqual: return std::is_lteq(compare(space, left, right));
    case Operator::kGreater: return std::is_gt(compare(space, left, right));
    case Operator::kGreaterOrEqual: return std::is_gteq(compare(space, left, right));
    case Operator::kIn: return contains(space, right, left);
    case Operator::kNotIn: return !contains(space, right, left);
    default: return arithmetic(space, op, left, right);
  }
}

Value negated(const Value& number) {
  if (number.is_integral()) return integer_arithmetic(Operator::kSubtract, 0, number.integer);
  return -number.as_float();
}

bool equal(Workspace& space, const Value& left, const Value& right) {
  const Workspace::Level level(space);
  if (left.is_number() && right.is_number()) return widened(left) == widened(right);
  if (left.kind != right.kind) return false;
  if (left.is(Kind::kUndefined, Kind::kNone)) return true;
  if (left.size != right.size) return false;
  switch (left.kind) {
    case Kind::kUnsigned: return left.integer == right.integer;
    case Kind::kString: space.spend(left.size); return left.text() == right.text();
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kView:
    case Kind::kRange:
      return std::ranges::equal(iterate(space, left), iterate(space, right),
                                [&](const Value& a, const Value& b) { return equal(space, a, b); });
    case Kind::kDict:
      return left.data == right.data || std::ranges::all_of(left.entries(), [&](const Entry& entry) {
               const Value* other = find_key(space, right.entries(), entry.key);
               return other && equal(space, entry.value, *other);
             });
    default: return left.data == right.data;
  }
}

std::partial_ordering compare(Workspace& space, const Value& left, const Value& right) {
  const Workspace::Level level(space);
  if (left.is_number() && right.is_number()) return widened(left) <=> widened(right);
  if (left.kind != right.kind || !is_repeatable(left)) {
    fail("{} cannot be compared with {}", describe(left), describe(right));
  }
  const int64_t common = std::min(left.size, right.size);
  space.spend(common);
  if (left.is(Kind::kString)) return left.text() <=> right.text();
  for (int64_t i = 0; i < common; ++i) {
    if (!equal(space, left.items()[i], right.items()[i])) return compare(space, left.items()[i], right.items()[i]);
  }
  return left.size <=> right.size;
}

}  // namespace gradloom::text::jinja
