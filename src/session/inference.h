#pragma once

#include "session/network.h"

namespace gradloom {

// A model, ready to give its outputs for some data.
class Inference {
 public:
  Inference(const onnx::Model& model, const Dataset& data, const RunOptions& options);

  // The outputs for all the samples.
  Arrays run();
  // Shows `consume` the outputs for one batch after another, with that batch's first sample.
  void stream(const std::function<void(int64_t first, const std::vector<Tensor>& outputs)>& consume);
  data::Origin origin(int64_t sample) const;

 private:
  int64_t choose_batch_size(const Dataset& data, const RunOptions& options);
  bool treats_samples_alone(const Feed& feed);
  void check_rows(const std::vector<Tensor>& outputs, int64_t samples) const;

  Workspace workspace_;
  Network network_;
  onnx::Names names_;
  int64_t batch_size_;  // 0 takes the arrays whole
  Feed feed_;
  Program program_;
};

}  // namespace gradloom
