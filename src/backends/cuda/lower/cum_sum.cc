// A thread sums one chunk of the axis. It starts from the sum of the chunks before, which is a shorter cumulative sum.
#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/lower/lowering.h"
#include "base/shape.h"

namespace gradloom::cuda {
namespace {

constexpr int64_t kChunk = 32;

// Positions are [outer, chunks, inner]. The first stage leaves each chunk's total, and the last each running sum.
constexpr const char* kSumChunk = R"(
  const Index outer = i / kInner / kChunks, chunk = i / kInner % kChunks;
  totals_t total = kIsLast && chunk > 0 ? totals[i - kInner] : totals_t(0);
  for (Index along = chunk * kChunk; along < minimum((chunk + 1) * kChunk, kLength); ++along) {
    const Index at = (outer * kLength + along) * kInner + i % kInner;
    const totals_t term = x[at];
    total = $add;
    if (kIsLast) y[at] = y_t(total);
  }
  if (!kIsLast) totals[i] = total;
)";

void launch_cum_sum(Sequence& sequence, const Array& y, const Array& x, const Fold& fold) {
  const DType dtype = arithmetic_type(x.dtype);
  const int64_t chunks = ceil_div(fold.length, kChunk);
  const Array totals = sequence.scratch({dtype, {fold.outer, chunks > 1 ? chunks : 0, fold.inner}});
  const auto launch_stage = [&](bool is_last) {
    const Code code = {
        .parameters = {{"x", x}, {"totals", totals}, {"y", y}},
        .sizes = {{"kLength", fold.length},
                  {"kInner", fold.inner},
                  {"kChunk", kChunk},
                  {"kChunks", chunks},
                  {"kIsLast", is_last ? 1 : 0}},
        .body = substitute(kSumChunk, {{"$add", expression(ScalarOp::kAdd, dtype, dtype, {"total", "term"})}}),
    };
    launch_each(sequence, code, fold.outer * chunks * fold.inner);
  };
  if (chunks > 1) {
    launch_stage(false);
    launch_cum_sum(sequence, totals, totals, {fold.outer, chunks, fold.inner});
  }
  launch_stage(true);
}

}  // namespace

PreparedKernel lower_cum_sum(const Lowering& n) {
  launch_cum_sum(n.sequence, n.result, n[0], Fold::of(n[0].shape, {n.attributes[attr::kAxis]}));
  return n.sequence.finish({{0, 0}});
}

}  // namespace gradloom::cuda
