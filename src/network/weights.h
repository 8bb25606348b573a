// The model's parameters as state, and the choice of those that train.
#pragma once

#include "base/tensor.h"
#include "gradloom/learning.h"
#include "onnx/evidence/patterns.h"
#include "onnx/evidence/restore.h"
#include "training/state.h"

namespace gradloom {

using onnx::check_patterns;
using onnx::glob_matches;

struct Weight : onnx::Parameter {
  bool is_trainable = false;

  StateKey key() const { return {StateKey::Kind::kWeight, name}; }
  StateKey average_key() const { return {StateKey::Kind::kAverage, name}; }
  StateKey best_key() const { return {StateKey::Kind::kBest, name}; }
  StateKey reference_key() const { return {StateKey::Kind::kReference, name}; }
  // That of what is validated and written: its average, if the state has one.
  StateKey result_key(const State& state) const { return state.contains(average_key()) ? average_key() : key(); }
  // The others are constants of the graph, which can be folded.
  bool is_state() const { return is_trainable || kind == Kind::kWeight || kind == Kind::kStatistic; }
};

inline bool can_change(const Weight& weight) { return weight.is_trainable || weight.kind == Weight::Kind::kStatistic; }

// Every float initializer, with whether it trains and why. `needed` is all that the losses depend on. It asks about
// those in doubt that would train if they were parameters.
std::vector<Weight> choose_weights(const onnx::Model& model, const Tuning& tuning, const std::set<std::string>& needed,
                                   onnx::Inquiry& inquiry, const onnx::Precedent& precedent = {});

// A sentence on what trains, and one on what does not.
onnx::Names describe(const std::vector<Weight>& weights, const onnx::Model& model);

// The parameters that --reinit's patterns take in.
onnx::Names choose_reinit(const onnx::Model& model, const onnx::Names& patterns);

bool is_finite(const Tensor& tensor);

// Puts the weights in the state. They share the model's memory, but that 16-bit ones train in an f32 copy, since an
// update is often too small to change a 16-bit number.
void add_to_state(const std::vector<Weight>& weights, const onnx::Model& model, State& state);
// Brings the model up to date with the state. Fails on a weight that is not finite.
void store_weights(const std::vector<Weight>& weights, const State& state, onnx::Model& model);

}  // namespace gradloom
