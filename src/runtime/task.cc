#include "runtime/task.h"

#include <algorithm>

namespace gradloom {

Task::Task(std::vector<Launch> launches, std::vector<Tensor> constants, int64_t arena_bytes)
    : launches_(std::move(launches)), constants_(std::move(constants)), arena_bytes_(arena_bytes) {
  for (const Launch& launch : launches_) {
    pointers_.resize(std::max(pointers_.size(), launch.operands.size() + launch.results.size()));
  }
}

void Task::run(std::span<void* const> inputs, std::span<void* const> outputs, void* arena, int64_t begin, int64_t end,
               void* kept) {
  const auto resolve = [&](const Address& address) -> void* {
    using enum Address::Space;
    void* base = address.space == kKept ? kept : arena;
    if (address.space == kInput) base = inputs[address.index];
    if (address.space == kOutput) base = outputs[address.index];
    if (address.space == kConstant) base = constants_[address.index].data();
    return static_cast<std::byte*>(base) + address.offset;
  };
  for (const Launch& launch : std::span(launches_).subspan(begin, end - begin)) {
    const std::span operands(pointers_.data(), launch.operands.size());
    const std::span results(pointers_.data() + operands.size(), launch.results.size());
    std::ranges::transform(launch.operands, operands.begin(), resolve);
    std::ranges::transform(launch.results, results.begin(), resolve);
    try {
      launch.kernel({operands, results, resolve(launch.scratch)});
    } catch (const Error& error) {
      if (launch.source.empty()) throw;
      fail("node '{}': {}", launch.source, error.what());
    }
  }
}

}  // namespace gradloom
