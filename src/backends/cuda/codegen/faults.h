// A kernel cannot throw. It notes an index that is out of range in pinned memory and goes on without it, and the host
// looks there when it next waits for the device.
#pragma once

#include <mutex>

#include "backends/cuda/codegen/sequence.h"

namespace gradloom::cuda {

// Any thread may use it.
class Faults {
 public:
  explicit Faults(Device& device) : device_(device) {}

  // The array for a kernel's note_fault or wrap_index. `source` is the model's node.
  Array for_indices(const std::string& source, int64_t length);
  Array for_labels(const std::string& source, int64_t classes, int64_t ignore_index);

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

  Array site(const std::string& source, const char* noun, const std::string& expected);

  Device& device_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<void>> pages_;
  std::vector<Site> sites_;
};

}  // namespace gradloom::cuda
