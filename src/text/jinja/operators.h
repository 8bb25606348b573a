// Python's arithmetic and comparisons.
#pragma once

#include <compare>

#include "text/jinja/workspace.h"

namespace gradloom::text::jinja {

enum class Operator {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

// Integers have 64 bits, and a result that needs more is refused.
Value operate(Workspace& space, Operator op, const Value& left, const Value& right);
Value negated(const Value& number);

bool equal(Workspace& space, const Value& left, const Value& right);
std::partial_ordering compare(Workspace& space, const Value& left, const Value& right);

}  // namespace gradloom::text::jinja
