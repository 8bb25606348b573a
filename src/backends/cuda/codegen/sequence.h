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
  // With `unless`, an i32, its generated kernels do nothing while that is set.
  explicit Sequence(Driver& driver, std::optional<Array> unless = {}) : driver_(driver), unless_(std::move(unless)) {}

  Driver& driver() const { return driver_; }
  const std::optional<Array>& unless() const { return unless_; }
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
  std::optional<Array> unless_;
  std::vector<Step> steps_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace gradloom::cuda
