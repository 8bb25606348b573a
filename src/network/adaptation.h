// What tuning adds to a pretrained model: a new head, and LoRA's factors.
#pragma once

#include "gradloom/dataset.h"
#include "network/weights.h"
#include "onnx/edit/adapter.h"

namespace gradloom {

class Adaptation {
 public:
  // These change the model's initializers, and return a note for the user. `loss` is the one that the head serves.
  // With a `width`, the head goes on top of the first output, which is a vector of that length.
  std::string add_head(onnx::Model& model, int64_t classes, const Dataset& data, const Loss& loss, int64_t width,
                       std::uint64_t seed);
  std::string add_lora(onnx::Model& model, const Tuning& tuning, std::uint64_t seed);

  // Makes the model compute with its factors.
  void apply(onnx::Model& model) const { onnx::add_branches(model, adapter_); }
  // Corrects what choose_weights decided: what was added trains.
  void choose(std::vector<Weight>& weights, const Tuning& tuning, const std::set<std::string>& needed);
  // Adds the running statistics to the adapter, for a run that changes them.
  void save_statistics(const std::vector<Weight>& weights);
  // The adapter of a model that holds the factors. It shares their elements.
  Arrays arrays(const onnx::Model& model) const;
  // Makes a model that holds the trained factors the one to write, and fills in its adapter.
  void finish(onnx::Model& model) const;

 private:
  onnx::Names head_;
  Arrays alphas_;  // empty if every scale is 1
  onnx::Adapter adapter_;
  std::set<std::string> saved_;  // the tensors that make up the adapter
};

inline bool uses_lora(const Tuning& tuning) { return tuning.lora.rank != 0 || !tuning.lora.adapter.empty(); }

// Fails with a UsageError on options that are wrong whatever the files hold.
void check_tuning(const Tuning& tuning);

}  // namespace gradloom
