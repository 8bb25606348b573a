// A kernel cannot throw. It notes an index that is out of range in pinned memory and goes on without it, and the host
// looks there when it next waits for the device. Meanwhile a flag on the device keeps all the updates from running.
#pragma once

#include <mutex>

#include "backends/cuda/codegen/code.h"

namespace gradloom::cuda {

// Any thread may use it.
class Faults {
 public:
  explicit Faults(Device& device);

  // `fault` and `failed`, for a kernel's note_fault or wrap_index. `source` is the model's node.
  std::vector<Parameter> for_indices(const std::string& source, int64_t length);
  std::vector<Parameter> for_labels(const std::string& source, int64_t classes, int64_t ignore_index);
  // An i32 that is set from a fault until it is raised.
  Array failed() const { return {{DType::kI32, {}}, Array::Space::kFixed, 0, failed_.get()}; }

  bool has_any();
  // Clears every note, and fails if there was one. The compute lane must be idle.
  void raise();

 private:
  struct Note {
    int64_t is_set;
    int64_t value;
  };
  // Its message has the value in the middle. A note of its own keeps the node's name out of the kernel's text.
  struct Site {
    std::string before, after;
    Note* note;
  };

  void clear_flag();
  std::vector<Parameter> site(const std::string& source, const char* noun, const std::string& expected);

  Device& device_;
  std::shared_ptr<void> failed_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<void>> pages_;
  std::vector<Site> sites_;
};

}  // namespace gradloom::cuda
