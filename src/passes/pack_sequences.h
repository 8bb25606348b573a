// Running a model of one sequence on several that lie end to end, and on no more positions than are read.
#pragma once

#include <functional>

#include "ir/builder.h"

namespace gradloom {

// Why a graph cannot be packed.
class CannotPack : public UsageError {
 public:
  using UsageError::UsageError;
};

// The graph's first input is one sequence's tokens, [1, length]. The result takes [1, tokens] in its place, and two
// further inputs: each token's position in its own sequence, i64 [tokens], and the tokens that the outputs are wanted
// for, i64 [rows]. A sequence begins wherever the position is 0, and gets what it would get as the start of the
// graph's input if attention saw nothing after it.
//
// It fails with CannotPack unless every node but attention treats each position alone.
Graph pack_sequences(const Graph& graph, int64_t tokens, int64_t rows);

// gather(x, indices, axis) for a vector of indices. Where x is computed position by position, by nodes that
// `may_repeat` allows, only those positions are computed.
Value take_positions(Value x, int64_t axis, Value indices, const std::function<bool(const Node&)>& may_repeat);

// Seen from a language model's logits, its head ends at the last norm.
bool is_in_head(const Node& node);

}  // namespace gradloom
