// A logit of -inf has probability zero. A row that holds NaN or +inf, or nothing but -inf, gives NaN.
#include "backends/cuda/codegen/rows.h"
#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/lower/lowering.h"

namespace gradloom::cuda {
namespace {

constexpr const char* kSumOfPowers = R"(
  const auto logits = $logits;
  const f32 top = largest(logits);
  const f32 total = sum([&](f32 logit) { return expf(logit - top); }, logits);)";

// Padding counts as -inf.
constexpr const char* kPaddedLogits = R"(
template <class Inner> struct Padded {
  Inner inner;
  DEVICE Pack<f32, kWidth> at(Index step, Index column) const {
    auto pack = inner.at(step, column);
    FOR_LANES if (column + lane >= kClasses) pack.lanes[lane] = -infinity();
    return pack;
  }
};
template <class Inner> DEVICE Padded<Inner> padded(const Inner& inner) { return {inner}; }
)";

constexpr const char* kSoftmax = R"(
  const f32 share = 1 / total;
  row.write(y, [&](f32 logit) { return expf(logit - top) * share; }, logits);
)";

// Subtracted one after the other, since a large top would absorb the logarithm.
constexpr const char* kLogSoftmax = R"(
  const f32 log_total = logf(total);
  row.write(y, [&](f32 logit) { return logit - top - log_total; }, logits);
)";

// A row whose label is out of range is ignored, once that is noted.
constexpr const char* kLabel = R"(
  const i64 label = labels[row.index];
  const bool is_ignored = label == $ignore_index, counts = !is_ignored && label >= 0 && label < kClasses;
  if (row.is_leader && !is_ignored && !counts) note_fault(fault, failed, label);)";

constexpr const char* kCrossEntropy = R"(
  if (row.is_leader) y[row.index] = y_t(counts ? logf(total) - (x[row.index * kColumns + label] - top) : 0);
)";

constexpr const char* kCrossEntropyGrad = R"(
  const f32 share = 1 / total, dloss = dlosses[row.index];
  row.write(y, [&](f32 logit, Index column) {
    return counts && column < kClasses ? (expf(logit - top) * share - (column == Index(label) ? 1 : 0)) * dloss : 0;
  }, logits, Columns());
)";

}  // namespace

PreparedKernel lower_softmax(const Lowering& n) {
  const std::string body =
      substitute(kSumOfPowers, {{"$logits", "row.of(x)"}}) + (n.spec.is(op::kSoftmax) ? kSoftmax : kLogSoftmax);
  launch_rows(n.sequence, {.parameters = {packed("x", n[0]), packed("y", n.result)}, .body = body}, n[0]);
  return n.sequence.finish({{0, 0}});
}

PreparedKernel lower_cross_entropy(const Lowering& n) {
  const int64_t ignore_index = n.attributes[attr::kIgnoreIndex];
  const int64_t classes = class_count(n[0], n.attributes);
  const std::string ignored = literal(from_ints({DType::kI64, {}}, {ignore_index}));
  Code code = {
      .parameters = chain(std::vector{packed("x", n[0]), {"labels", n[1]}},
                          n.faults.for_labels(n.spec.origin.source, classes, ignore_index)),
      .sizes = {{"kClasses", classes}},
      .definitions = kPaddedLogits,
      .body = substitute(kSumOfPowers, {{"$logits", classes < n[0].shape[1] ? "padded(row.of(x))" : "row.of(x)"}}) +
              substitute(kLabel, {{"$ignore_index", ignored}})};
  const bool is_gradient = n.spec.is(op::kCrossEntropyGrad);
  if (is_gradient) code.parameters.push_back({"dlosses", n[2]});
  code.parameters.push_back({"y", n.result, is_gradient ? Parameter::kInPacks : Parameter::kSingly});
  code.body += is_gradient ? kCrossEntropyGrad : kCrossEntropy;
  launch_rows(n.sequence, code, n[0]);
  return n.sequence.finish(std::vector<InPlace>(is_gradient ? 1 : 0, {0, 0}));
}

}  // namespace gradloom::cuda
