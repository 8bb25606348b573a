// What the tests compare with: the reference evaluator, and finite differences.
#pragma once

#include <gmock/gmock.h>

#include <random>

#include "ir/graph.h"

namespace gradloom::test {

using Tensors = std::vector<Tensor>;

// Floats from `low` to `high`; integers and bools are those, rounded down.
Tensor random_tensor(const Type& type, std::mt19937& random, double low = -1, double high = 1);

// One for each input of the graph, from -1 to 1.
Tensors random_inputs(const Graph& graph, std::mt19937& random);

// One for each float output. It is zero where that is not finite, since no slope is defined there.
Tensors random_cotangents(const Tensors& outputs, std::mt19937& random);

Flags float_inputs(const Graph& graph);

// Each element may be off by `relative` of itself, plus `of_largest` of the largest finite one, plus `absolute`.
// Integers, infinities and NaNs must match exactly.
testing::AssertionResult all_close(const Tensor& found, const Tensor& expected, double relative, double of_largest,
                                   double absolute = 0);
testing::AssertionResult all_close(const Tensors& found, const Tensors& expected, double relative, double of_largest,
                                   double absolute = 0);

// The graph with every float in float64.
Graph in_float64(const Graph& graph);

// The reference's outputs when it computes in float64, rounded once to their own types.
Tensors exact_outputs(const Graph& graph, const Tensors& inputs);

// (inputs..., a cotangent for each float output...) -> a gradient for each flagged input.
Graph gradient_graph(const Graph& graph, const Flags& wrt);

// Compares autodiff with central differences along seeded directions, in float64, for each flagged float input. The
// inputs are moved a little first, off any kink or tie.
testing::AssertionResult gradients_match_differences(const Graph& graph, const Tensors& inputs, const Flags& wrt);

// Reads the IR's text form.
Graph parse(std::string_view text);

}  // namespace gradloom::test
