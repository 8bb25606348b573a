// Which of a library's deterministic kernels to use. Unless it is asked to time them, that is the first.
#pragma once

#include "backends/cuda/codegen/sequence.h"

namespace gradloom::cuda {

class Tuner {
 public:
  Tuner(Driver& driver, bool times_kernels) : driver_(driver), times_kernels_(times_kernels) {}

  // `arrays` are those of the call, but for the scratch.
  std::optional<LibraryCall> choose(const Product& product, const ArrayList& arrays);
  std::optional<LibraryCall> choose(const Convolution& convolution, const ArrayList& arrays);

  // One that is here is followed, whether or not kernels are timed. They hold for one GPU and its libraries alone.
  KernelChoices& choices() { return choices_; }

 private:
  using Prepare = std::function<std::optional<LibraryCall>(int choice)>;

  std::optional<LibraryCall> choose(const std::string& call, const ArrayList& arrays, const Prepare& prepare);
  int find_fastest(const ArrayList& arrays, const Prepare& prepare);

  Driver& driver_;
  bool times_kernels_;
  KernelChoices choices_;
};

}  // namespace gradloom::cuda
