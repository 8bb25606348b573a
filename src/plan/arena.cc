#include "plan/arena.h"

#include <algorithm>
#include <bit>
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

struct Extent {
  int64_t begin;
  int64_t end;
};
using Extents = std::vector<Extent>;

// `extents` stay in order, and those that touch become one.
void unite(Extents& extents, Extent added) {
  const auto first = std::ranges::lower_bound(extents, added.begin, {}, &Extent::end);
  const auto last = std::ranges::upper_bound(extents, added.end, {}, &Extent::begin);
  if (first != last) added = {std::min(added.begin, first->begin), std::max(added.end, std::prev(last)->end)};
  extents.insert(extents.erase(first, last), added);
}

// Which bytes are taken during which steps, as a binary tree over the steps. In a deep model most buffers are alive
// together, but they lie side by side, so a search meets a few extents where there are thousands of buffers.
class Occupancy {
 public:
  explicit Occupancy(int steps) : leaves_(std::bit_ceil(static_cast<size_t>(steps))), spans_(2 * leaves_) {}

  void take(const Allocation& buffer, Extent extent) {
    visit(buffer, [&](Span& span, bool is_covered) {
      unite(span.at_some_step, extent);
      if (is_covered) unite(span.at_every_step, extent);
    });
  }

  // In order of their beginnings. They may overlap.
  Extents taken_during(const Allocation& buffer) {
    Extents taken;
    visit(buffer, [&](const Span& span, bool is_covered) {
      const Extents& more = is_covered ? span.at_some_step : span.at_every_step;
      std::ranges::inplace_merge(taken, taken.insert(taken.end(), more.begin(), more.end()), {}, &Extent::begin);
    });
    return taken;
  }

 private:
  // Neither has the buffers that cover its parent too.
  struct Span {
    Extents at_some_step;
    Extents at_every_step;
  };

  // Goes down to the longest spans that the buffer's life covers.
  template <class Visitor>
  void visit(const Allocation& buffer, const Visitor& visitor, size_t index = 1) {
    const size_t level = std::bit_floor(index);
    const auto length = static_cast<int>(leaves_ / level);
    const int first = static_cast<int>(index - level) * length;
    const int last = first + length - 1;
    if (last < buffer.first || first > buffer.last) return;
    const bool is_covered = buffer.first <= first && last <= buffer.last;
    visitor(spans_[index], is_covered);
    if (is_covered) return;
    visit(buffer, visitor, 2 * index);
    visit(buffer, visitor, 2 * index + 1);
  }

  size_t leaves_;
  std::vector<Span> spans_;  // the root is at 1, and the halves of span i are at 2i and 2i + 1
};

int64_t best_fit(int64_t bytes, const Extents& taken) {
  int64_t best = -1;
  int64_t best_gap = INT64_MAX;
  int64_t top = 0;
  for (const Extent& other : taken) {
    const int64_t gap = other.begin - top;
    if (gap >= bytes && gap < best_gap) {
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
  Occupancy occupancy(buffers.empty() ? 0 : std::ranges::max(buffers, {}, &Allocation::last).last + 1);
  for (const int64_t index : order) {
    const Allocation& buffer = buffers[index];
    if (buffer.bytes == 0) break;
    const int64_t offset = packing.offsets[index] = best_fit(buffer.bytes, occupancy.taken_during(buffer));
    occupancy.take(buffer, {offset, offset + padded(buffer)});
    packing.bytes = std::max(packing.bytes, offset + padded(buffer));
  }
  return packing;
}

}  // namespace gradloom
