#pragma once

#include "network/network.h"

namespace gradloom {

// Gives the outputs of a network that has no losses.
class Inference {
 public:
  // One batch's outputs, and where its samples begin in the data.
  using Consume = std::function<void(const Feed& feed, int64_t first, const std::vector<Tensor>& outputs)>;

  Inference(const Network& network, Forms forms, const RunOptions& options, Workspace& workspace);

  // For all the samples.
  Arrays run(const Dataset& data);
  // For one batch. They are overwritten by the next.
  const std::vector<Tensor>& run(const Batch& batch) { return program_.run(batch); }
  // For one batch after another.
  void stream(const Dataset& data, const Consume& consume) { stream(data, choose_batch_size(data), consume); }

 private:
  // 0 takes the arrays whole.
  int64_t choose_batch_size(const Dataset& data);
  bool treats_samples_alone(const Feed& feed);
  void stream(const Dataset& data, int64_t batch_size, const Consume& consume);
  void check_rows(const std::vector<Tensor>& outputs, int64_t samples) const;

  const Network& network_;
  const RunOptions& options_;
  Workspace& workspace_;
  onnx::Names names_;
  Program program_;
};

}  // namespace gradloom
