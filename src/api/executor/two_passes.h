// An executor's forward pass and its backward pass, compiled to run at different times on the same buffers.
#pragma once

#include "api/executor/bound_model.h"
#include "api/executor/placement.h"

namespace gradloom {

class TwoPasses {
 public:
  struct Request {
    const onnx::Model& model;
    const Arguments& arguments;
    const ExecutorOptions& options;
    onnx::Names watched;  // tensors to compute beside the options' outputs
    Executor::Mode mode;
    Tensor step;  // an i64 scalar, for the random numbers
  };

  explicit TwoPasses(const Request& request);

  // Of the outputs, and then of the watched tensors.
  const Types& types() const { return types_; }
  // False once an input that a shape depends on has other contents.
  bool is_current() const;
  int64_t pool_bytes() const;

  // Runs the forward kernels in [begin, end). `results` has a buffer of each of those types.
  void forward(std::span<Tensor> results, void* pool, int64_t begin, int64_t end);
  int64_t forward_size() const { return forward_.plan.task.size(); }
  // The kernel that completes a result.
  int64_t completer(size_t result) const { return forward_.plan.writers[result]; }
  // `heads` has the gradient of each output. It is not read where that holds no floats.
  void backward(std::span<Tensor> heads, void* pool);

  std::string describe() const;

 private:
  // Adds where the saved values lie in the pool, and returns where the arena does.
  void* add_saved(void* pool, std::vector<void*>& addresses) const;

  Placement placement_;
  int threads_ = 1;
  Types types_;
  std::vector<std::pair<Tensor, Tensor>> specialized_;  // an input, and the contents that it had
  // Both passes take the same inputs: those that are bound, and last the outputs' gradients.
  std::vector<void*> bound_;
  std::vector<void*> statistics_;
  std::vector<void*> gradients_;
  Ints saved_offsets_ = {0};  // and the end of the last
  Compiled forward_;
  Compiled backward_;
};

}  // namespace gradloom
