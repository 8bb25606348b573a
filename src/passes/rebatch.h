// Running a graph at another batch size than it was made for. Its shapes are all static, and the batch's length is
// baked into reshapes and constants. So it is first cut down to one sample, which proves that samples do not mix, and
// that graph is then mapped over as many as there are.
//
// Batch norm is the exception in both steps: its statistics are always over the whole batch that it is given.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace gradloom {

// For each value, whether it depends on a flagged input, other than through a marked sum over the samples.
Flags dependents_of(const Graph& graph, const Flags& inputs);

// The flagged inputs and outputs have `samples` samples along axis 0. The result has one in each, and a last input
// more, which is that sample's index as an i64 scalar. Fails, naming the node, unless that computes the same.
Graph for_one_sample(const Graph& graph, int64_t samples, const Flags& inputs, const Flags& outputs);

// For each input, the elements from one sample to the next: 0 if all samples read it whole, and none if it is not read.
using InputStrides = std::vector<std::optional<int64_t>>;
// Those that keep the samples apart in one output, which has them at this stride. None if no strides do. The flagged
// inputs are known to have samples.
std::optional<InputStrides> input_strides(const Graph& graph, int64_t samples, const Flags& inputs, size_t output,
                                          int64_t stride);

// A value that may have a further leading axis, along which a graph is run once for each position.
struct Mapped {
  Value value;
  bool has_axis = false;

  // With that axis, repeating the value if it has none.
  Value spread(int64_t count) const;
};

// Adds `count` runs of a graph to `builder` as one, with no loop. Fails, naming the node, where it cannot.
std::vector<Mapped> replay_mapped(Builder& builder, const Graph& graph, const std::vector<Mapped>& inputs,
                                  int64_t count);

}  // namespace gradloom
