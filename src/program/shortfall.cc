#include "program/shortfall.h"

#include "base/units.h"

namespace gradloom {
namespace {

// Rounded up and in one word, so that it works when it is pasted after --memory-budget.
std::string budget_text(int64_t bytes) {
  if (bytes >= 16 << 20) return strf("{}MiB", ceil_div(bytes, 1 << 20));
  return bytes >= 16 << 10 ? strf("{}KiB", ceil_div(bytes, 1 << 10)) : strf("{}B", bytes);
}

}  // namespace

std::string describe_largest(const Plan& plan) {
  const auto largest = std::ranges::max_element(plan.allocations, {}, &Allocation::bytes);
  if (largest == plan.allocations.end() || largest->first == std::ssize(plan.kernels)) return "";
  const Origin& maker = plan.kernels[largest->first].maker_of(largest->result);
  return strf("{} for {} in '{}'", size_text(largest->bytes), largest->type ? to_string(*largest->type) : "scratch",
              maker.source);
}

std::string describe_shortfall(int64_t budget, const StateBytes& state, int64_t arena_bytes,
                               const std::string& largest) {
  const int64_t least = state.total() + arena_bytes;
  return strf(
      "a memory budget of {} is too small; the least is {} ({}): {} of weights, {} of optimizer state, and an arena "
      "of {}{}. A smaller --batch-size, --precision bf16, --optimizer sgd, --freeze or --lora may need less",
      size_text(budget), budget_text(least), size_text(least), size_text(state.weights), size_text(state.optimizer),
      size_text(arena_bytes), largest.empty() ? "" : ", whose largest buffer is " + largest);
}

}  // namespace gradloom
