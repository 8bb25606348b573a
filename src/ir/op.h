// What the IR knows about an operator. The operators themselves are in ops/, each with its rules side by side.
#pragma once

#include <array>
#include <string_view>

#include "ir/axes.h"
#include "ir/builder.h"

namespace gradloom {

// What a type rule sees of a node.
struct Signature {
  const Op& op;
  Types operands;
  const Attributes& attributes;
  const Regions& regions;

  const Type& operator[](size_t operand) const { return operands[operand]; }
};

// What a gradient rule sees of a node.
struct Backward {
  Values operands;
  Values results;
  Values cotangents;  // one for each result; empty where the loss does not depend on it
  Flags wanted;       // one for each operand; an unwanted gradient is dead code, so few rules look
  const Attributes& attributes;
  Value x = operands[0];
  Value y = results[0];
  Value dy = cotangents[0];

  Value operator[](size_t operand) const { return operands[operand]; }
};

// The results' types. Fails, saying what was expected, if the node is ill formed.
using TypeRule = Types (*)(const Signature&);
// The gradients of the leading operands; an empty Value is zero. No gradients at all asks autodiff to go through the
// decomposition instead.
using GradientRule = Values (*)(const Backward&);
// The same results from simpler operators.
using Decomposition = Values (*)(const Values& operands, const Attributes&);

enum class OpKind : std::uint8_t {
  kOther,
  kElementwise,  // applies `scalar` to operands of one shape
  kReduction,    // folds "axes" away with `scalar`
  kStrided,      // reads its operand through an offset and strides
};

struct Arity {
  static constexpr int kAny = 1 << 30;
  int least = 0;
  int most = least;
};

struct Op {
  std::string_view name;
  Arity operands;
  TypeRule infer = nullptr;
  GradientRule gradient = nullptr;    // may be null if there is a decomposition, or regions
  Decomposition decompose = nullptr;  // makes it a composite: its meaning, its fallback and its test oracle
  OpKind kind = OpKind::kOther;
  ScalarOp scalar = {};
  int regions = 0;
  AxisRule axes = {};  // without one, ranks do not share it, and a batch cannot be followed through it
};

// The gradient rule that declares an operator's derivative to be zero, or its results not to be floats.
Values no_gradient(const Backward& node);

// Checks `node`, whose operands are values of `graph`, against its operator.
Types infer_types(const Graph& graph, const Node& node);

}  // namespace gradloom
