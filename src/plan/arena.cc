#include "plan/arena.h"

#include <algorithm>
#include <map>

#include "base/tensor.h"

namespace gradloom {
namespace {

int64_t padded(const Allocation& buffer) { return round_up(buffer.bytes, kAlignment); }

int64_t peak_bytes(const std::vector<Allocation>& buffers) {
  std::map<int, int64_t> changes;
  for (const Allocation& buffer : buffers) {
    changes[buffer.first] += padded(buffer);
    changes[buffer.last + 1] -= padded(buffer);
  }
  int64_t in_use = 0;
  int64_t peak = 0;
  for (const auto& [step, change] : changes) peak = std::max(peak, in_use += change);
  return peak;
}

struct Placed {
  int64_t begin;
  int64_t end;
  int first;
  int last;
};

// `placed` is in order of offset.
int64_t best_fit(const Allocation& buffer, const std::vector<Placed>& placed) {
  int64_t best = -1;
  int64_t best_gap = INT64_MAX;
  int64_t top = 0;
  for (const Placed& other : placed) {
    if (other.last < buffer.first || other.first > buffer.last) continue;
    const int64_t gap = other.begin - top;
    if (gap >= buffer.bytes && gap < best_gap) {
      best = top;
      best_gap = gap;
    }
    top = std::max(top, other.end);
  }
  return best < 0 ? top : best;
}

}  // namespace

Packing pack(const std::vector<Allocation>& buffers) {
  Packing packing = {.offsets = Ints(buffers.size()), .lower_bound = peak_bytes(buffers)};
  Ints order = iota(0, std::ssize(buffers));
  std::ranges::stable_sort(order, std::greater(), [&](int64_t index) { return buffers[index].bytes; });
  std::vector<Placed> placed;
  for (const int64_t index : order) {
    const Allocation& buffer = buffers[index];
    if (buffer.bytes == 0) break;
    const int64_t offset = packing.offsets[index] = best_fit(buffer, placed);
    const auto position = std::ranges::upper_bound(placed, offset, {}, &Placed::begin);
    placed.insert(position, {offset, offset + padded(buffer), buffer.first, buffer.last});
    packing.bytes = std::max(packing.bytes, offset + padded(buffer));
  }
  return packing;
}

}  // namespace gradloom
