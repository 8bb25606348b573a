// Jinja's tests, as in `x is defined`.
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace gradloom::text::jinja {
namespace {

template <Kind... kKinds>
Value has_kind(const Call& call) {
  return call.only_self().is(kKinds...);
}

template <bool kTruth>
Value is_bool(const Call& call) {
  return call.only_self().is(Kind::kBool) && call.self.truth() == kTruth;
}

template <Operator kOperator>
Value relates(const Call& call) {
  return operate(call.space, kOperator, call.self, call.only_argument());
}

template <bool (*kTest)(int32_t)>
Value has_case(const Call& call) {
  return all_cased(call.space, to_str(call.space, call.only_self()).text(), kTest);
}

Value leaves_remainder(Workspace& space, const Value& number, const Value& divisor, int remainder) {
  return equal(space, operate(space, Operator::kModulo, number, divisor), remainder);
}

Value is_same_as(const Call& call) {
  const Value& other = call.only_argument();
  if (call.self.kind != other.kind || call.self.size != other.size || other.is(Kind::kUndefined)) return false;
  return other.is_number() || other.is(Kind::kUnsigned) ? equal(call.space, call.self, other)
                                                        : call.self.data == other.data;
}

constexpr Builtin kTests[] = {
    {"defined", [](const Call& call) -> Value { return !call.only_self().is(Kind::kUndefined); }},
    {"undefined", has_kind<Kind::kUndefined>},
    {"none", has_kind<Kind::kNone>},
    {"boolean", has_kind<Kind::kBool>},
    {"true", is_bool<true>},
    {"false", is_bool<false>},
    {"integer", has_kind<Kind::kInteger, Kind::kUnsigned>},
    {"float", has_kind<Kind::kFloat>},
    {"number", has_kind<Kind::kBool, Kind::kInteger, Kind::kUnsigned, Kind::kFloat>},
    {"string", has_kind<Kind::kString>},
    {"mapping", has_kind<Kind::kDict>},
    {"sequence", has_kind<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kTuple, Kind::kRange, Kind::kDict>},
    {"iterable", has_kind<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kTuple, Kind::kRange, Kind::kDict,
                          Kind::kView, Kind::kGenerator, Kind::kLoop>},
    {"callable", has_kind<Kind::kUndefined, Kind::kLoop, Kind::kMacro, Kind::kFunction, Kind::kMethod>},
    {"even", [](const Call& call) { return leaves_remainder(call.space, call.only_self(), 2, 0); }},
    {"odd", [](const Call& call) { return leaves_remainder(call.space, call.only_self(), 2, 1); }},
    {"divisibleby", [](const Call& call) { return leaves_remainder(call.space, call.self, call.only_argument(), 0); }},
    {"lower", has_case<is_lower_case>},
    {"upper", has_case<is_upper_case>},
    {"sameas", is_same_as},
    {"in", relates<Operator::kIn>},
    {"==", relates<Operator::kEqual>},
    {"eq", relates<Operator::kEqual>},
    {"equalto", relates<Operator::kEqual>},
    {"!=", relates<Operator::kNotEqual>},
    {"ne", relates<Operator::kNotEqual>},
    {"<", relates<Operator::kLess>},
    {"lt", relates<Operator::kLess>},
    {"lessthan", relates<Operator::kLess>},
    {"<=", relates<Operator::kLessOrEqual>},
    {"le", relates<Operator::kLessOrEqual>},
    {">", relates<Operator::kGreater>},
    {"gt", relates<Operator::kGreater>},
    {"greaterthan", relates<Operator::kGreater>},
    {">=", relates<Operator::kGreaterOrEqual>},
    {"ge", relates<Operator::kGreaterOrEqual>},
};

}  // namespace

const Builtin* find_test(std::string_view name) { return find_builtin(kTests, name); }

}  // namespace gradloom::text::jinja
