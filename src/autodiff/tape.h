// Reverse-mode differentiation.
#pragma once

#include <functional>
#include <map>

#include "ir/op.h"

namespace gradloom {

// Maps the cotangents of a node's results to the gradients of its leading operands. An empty Value is zero.
using Pullback = std::function<Values(const Values& cotangents)>;

// A node's results, and the way back through it.
struct Linearization {
  Values results;
  Pullback pullback;
};

class Stitcher;

// Replays a graph in a builder, and then adds its backward pass. There is no work for a value that does not depend on
// the chosen inputs, or that the seeded outputs do not depend on.
class Tape {
 public:
  // `wrt` flags the inputs to differentiate by, and `seeded` the outputs that will be given a cotangent.
  Tape(Builder& builder, const Graph& graph, const Values& inputs, const Flags& wrt, const Flags& seeded,
       std::shared_ptr<Stitcher> stitcher = nullptr);

  Values outputs() const { return look_up(values_, graph_.outputs); }
  // Takes a cotangent for each output and gives a gradient for each input. An empty Value is zero.
  Values backward(const Values& cotangents) const;

 private:
  Linearization linearize(const Node& node, const Flags& wanted, const Flags& seeded);
  Values through_decomposition(const Node& node, const Flags& wanted, const Values& cotangents) const;

  Builder& builder_;
  const Graph& graph_;
  std::shared_ptr<Stitcher> stitcher_;
  Flags active_;
  Values values_;
  std::vector<std::pair<const Node*, Pullback>> entries_;
};

// For each value, whether it is a float that varies with the flagged inputs.
Flags active_values(const Graph& graph, const Flags& wrt);
// Which values of a loop's region vary, given which of its inputs do at the start. The first `carried` inputs are fed
// from the outputs that begin at `first_output`.
Flags active_loop_values(const Graph& region, Flags wrt, int64_t carried, int64_t first_output);

}  // namespace gradloom
