// What one node queues on the device: kernels and library calls, which pass values to each other through scratch.
#pragma once

#include "backends/cuda/driver.h"
#include "plan/backend.h"

namespace gradloom::cuda {

// Elements in the device's memory, whose address is known when the node runs.
struct Array : Type {
  enum class Space : std::uint8_t { kOperand, kResult, kScratch, kFixed };

  Space space;
  int64_t index = 0;        // which operand or result, or the offset in the scratch
  void* address = nullptr;  // if it is fixed
};
using ArrayList = std::vector<Array>;

class Sequence {
 public:
  explicit Sequence(Driver& driver) : driver_(driver) {}

  Driver& driver() const { return driver_; }
  Array scratch(const Type& type);

  void add(Call call, ArrayList arguments);
  void add(const LibraryCall& library, ArrayList arguments);
  // Does nothing when they turn out to be the same memory.
  void add_copy(const Array& destination, const Array& source);

  // Ends its use.
  PreparedKernel finish(std::vector<InPlace> in_place = {}, std::string slow_path = "");

 private:
  struct Step {
    Call call;
    ArrayList arguments;
  };

  Driver& driver_;
  std::vector<Step> steps_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace gradloom::cuda
