// A task is a flat list of prepared kernels at fixed addresses. Running one allocates nothing, and decides nothing.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace gradloom {

// What a kernel is called with.
struct Buffers {
  std::span<void* const> operands;
  std::span<void* const> results;
  void* scratch;

  // Null for an optional operand or result that is absent.
  template <class T = float>
  const T* in(size_t index) const {
    return index < operands.size() ? static_cast<const T*>(operands[index]) : nullptr;
  }
  template <class T = float>
  T* out(size_t index) const {
    return index < results.size() ? static_cast<T*>(results[index]) : nullptr;
  }
};

using Kernel = std::function<void(const Buffers&)>;

struct Address {
  enum class Space : std::uint8_t { kArena, kKept, kInput, kOutput, kConstant };

  Space space = Space::kArena;
  int index = 0;  // which input, output or constant
  int64_t offset = 0;
};

struct Launch {
  Kernel kernel;
  std::vector<Address> operands;
  std::vector<Address> results;
  Address scratch;
  std::string source;  // the model's node, for messages
};

class Task {
 public:
  Task() = default;
  Task(std::vector<Launch> launches, std::vector<Tensor> constants, int64_t arena_bytes);

  int64_t arena_bytes() const { return arena_bytes_; }

  // Keeps nothing in the arena from one run to the next, so tasks can share one. Not reentrant.
  void run(std::span<void* const> inputs, std::span<void* const> outputs, void* arena) {
    run(inputs, outputs, arena, 0, size());
  }
  // The launches in [begin, end). The arena must be as those before left it, unless a phase begins there: what passes
  // from one phase to another is in `kept`.
  void run(std::span<void* const> inputs, std::span<void* const> outputs, void* arena, int64_t begin, int64_t end,
           void* kept = nullptr);
  int64_t size() const { return std::ssize(launches_); }

 private:
  std::vector<Launch> launches_;
  std::vector<Tensor> constants_;
  int64_t arena_bytes_ = 0;
  std::vector<void*> pointers_;  // of the launch in hand
};

}  // namespace gradloom
