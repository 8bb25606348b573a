// Scatters without atomics. The updates are sorted by the row that they go to, and one thread combines all of a row's,
// in their own order. So that a popular row does not leave one thread with all the work, the sorted list is cut into
// chunks, and what a row has in each chunk after its first is combined beforehand.
#include <bit>
#include <cmath>

#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/codegen/sort.h"
#include "backends/cuda/lower/lowering.h"
#include "base/shape.h"

namespace gradloom::cuda {
namespace {

constexpr int64_t kLeastChunk = 32;

constexpr const char* kWrap = R"(
  rows[i] = wrap_index(indices[i], kLength, fault, failed);
)";

// Positions are [outer, `count`, inner].
constexpr const char* kShared = R"(
  using Values = Pack<y_t, kWidth>;
  const Index outer = i / kInner / $count, inner = i % kInner;
  const auto update = [&](Index at) {
    return convert<y_t>(load<kWidth>(aligned, updates + (outer * kCount + Index(order[at])) * kInner + inner));
  };
  const auto apply = [](Values& totals, const Values& next) {
    FOR_LANES {
      const y_t a = next.lanes[lane], b = totals.lanes[lane];
      totals.lanes[lane] = $combine;
    }
  };
  // Those of its row that follow an update in its chunk. With the end known, their loads can overlap.
  const auto apply_after = [&](Values& totals, Index first) {
    Index end = first + 1;
    while (end < kCount && end % kChunk != 0 && rows[end] == rows[first]) ++end;
#pragma unroll 4
    for (Index at = first + 1; at < end; ++at) apply(totals, update(at));
  };)";

constexpr const char* kCarry = R"(
  const Index first = i / kInner % kChunks * kChunk;
  if (first == 0 || rows[first - 1] != rows[first]) return;
  Values totals = update(first);
  apply_after(totals, first);
  store(aligned, carries + i, totals);
)";

constexpr const char* kCombine = R"(
  const Index first = i / kInner % kCount, row = rows[first];
  if (row < 0 || (first > 0 && rows[first - 1] == row)) return;
  y_t* target = y + (outer * kLength + row) * kInner + inner;
  Values totals = load<kWidth>(aligned, target);
  apply(totals, update(first));
  apply_after(totals, first);
  for (Index chunk = first / kChunk + 1; chunk < kChunks && rows[chunk * kChunk] == row; ++chunk) {
    apply(totals, load<kWidth>(aligned, carries + (outer * kChunks + chunk) * kInner + inner));
  }
  store(aligned, target, totals);
)";

}  // namespace

PreparedKernel lower_scatter(const Lowering& n) {
  Sequence& sequence = n.sequence;
  const Fold fold = Fold::of(n[0].shape, {n.attributes[attr::kAxis]});
  const int64_t count = n[1].size();
  sequence.add_copy(n.result, n[0]);
  if (count == 0) return sequence.finish({{0, 0}});

  const Array rows = sequence.scratch({DType::kI64, {count}});
  const Array order = sequence.scratch(rows);
  const std::vector<Parameter> fault = n.faults.for_indices(n.spec.origin.source, fold.length);
  launch_each(sequence,
              {.parameters = chain(std::vector<Parameter>{{"indices", n[1]}, {"rows", rows}}, fault),
               .sizes = {{"kLength", fold.length}},
               .body = kWrap},
              count);
  const Array sorted_rows = launch_sort(sequence, rows, false, order);

  // A thread's two loops are then about equally long at worst.
  const int64_t chunk = std::max<int64_t>(kLeastChunk, std::bit_ceil(static_cast<uint64_t>(std::sqrt(count))));
  const int64_t chunks = ceil_div(count, chunk);
  const DType dtype = n.result.dtype;
  const Array carries = sequence.scratch({dtype, {fold.outer, chunks > 1 ? chunks : 0, fold.inner}});
  const auto stage = [&](const char* body, const char* middle_axis) -> Code {
    const std::string combine = expression(n.spec.op->scalar, dtype, dtype, {"a", "b"});
    return {
        .parameters = {{"rows", sorted_rows},
                       {"order", order},
                       packed("updates", n[2]),
                       packed("carries", carries),
                       packed("y", n.result)},
        .sizes = {{"kLength", fold.length},
                  {"kInner", fold.inner},
                  {"kCount", count},
                  {"kChunk", chunk},
                  {"kChunks", chunks}},
        .width = pack_width(fold.inner, {n[2]}),
        .body = substitute(kShared, {{"$count", middle_axis}, {"$combine", combine}}) + body,
    };
  };
  launch_each(sequence, stage(kCarry, "kChunks"), carries.size());
  launch_each(sequence, stage(kCombine, "kCount"), n[2].size());
  return sequence.finish({{0, 0}});
}

}  // namespace gradloom::cuda
