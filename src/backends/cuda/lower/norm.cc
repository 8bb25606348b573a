#include "backends/cuda/codegen/reduction.h"
#include "backends/cuda/codegen/rows.h"
#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/lower/lowering.h"

namespace gradloom::cuda {
namespace {

// Layer norm is RMS norm after centring.
constexpr const char* kStatistics = R"(
  const auto xs = row.of(x);
  const f32 mean = kCenters ? sum([](f32 x) { return x; }, xs) / kColumns : 0;
  const f32 factor = 1 / sqrtf(sum([&](f32 x) { return (x - mean) * (x - mean); }, xs) / kColumns + $epsilon);
  const auto unit = [&](f32 x) { return (x - mean) * factor; };)";

constexpr const char* kLayerNorm = R"(
  row.write(y, [&](f32 x, f32 scale, f32 bias) { return unit(x) * scale + bias; },
            xs, row.of_vector(scale), row.of_vector(bias));
)";
constexpr const char* kRmsNorm = R"(
  row.write(y, [&](f32 x, f32 scale) { return unit(x) * scale; }, xs, row.of_vector(scale));
)";

// The product is rounded, as it was in the sum, so that equal terms cancel exactly.
constexpr const char* kInputGradient = R"(
  const auto dys = row.of(dy);
  const auto scales = row.of_vector(scale);
  const f32 offset = kCenters ? sum([](f32 dy, f32 scale) { return __fmul_rn(dy, scale); }, dys, scales) / kColumns : 0;
  const f32 slope = sum([&](f32 x, f32 dy, f32 scale) { return dy * scale * unit(x); }, xs, dys, scales) / kColumns;
  row.write(dx, [&](f32 x, f32 dy, f32 scale) { return factor * (__fmul_rn(dy, scale) - offset - unit(x) * slope); },
            xs, dys, scales);
  if (row.is_leader) statistics[2 * row.index] = mean, statistics[2 * row.index + 1] = factor;
)";

// A reduction of [1, rows, columns].
constexpr const char* kVectorGradients = R"(
      const auto xs = load<kWidth>(aligned, x + i);
      const auto dys = load<kWidth>(aligned, dy + i);
      FOR_LANES {
        add0(lane, dys.lanes[lane] * ((xs.lanes[lane] - statistics[2 * along]) * statistics[2 * along + 1]));
        $add_bias
      })";

// Welford's update within a thread, and that of Chan, Golub and LeVeque between threads: one pass, in which nothing
// large cancels.
constexpr const char* kMoments = R"(
struct Moments { f32 count, mean, squares; };
DEVICE Moments merge(Moments a, Moments b) {
  const f32 count = a.count + b.count, share = b.count / fmaxf(count, 1), gap = b.mean - a.mean;
  return {count, a.mean + gap * share, a.squares + b.squares + gap * share * a.count * gap};
}
)";
constexpr const char* kMomentsTerm = R"(
      const auto xs = load<kWidth>(aligned, x + i);
      const f32 count = totals0[0].count + 1, share = 1 / count;
      FOR_LANES {
        const f32 value = xs.lanes[lane], gap = value - totals0[lane].mean, moved = totals0[lane].mean + gap * share;
        totals0[lane] = {count, moved, totals0[lane].squares + gap * (value - moved)};
      })";

Code row_code(const Lowering& n, const std::vector<Parameter>& parameters, const char* rest) {
  const bool centers = n.spec.is(op::kLayerNorm) || n.spec.is(op::kLayerNormGrad);
  const std::string epsilon = literal(filled({DType::kF32, {}}, n.attributes[attr::kEpsilon]));
  return {.parameters = chain(std::vector{packed("x", n[0]), packed("scale", n[1])}, parameters),
          .sizes = {{"kCenters", centers ? 1 : 0}},
          .body = substitute(kStatistics, {{"$epsilon", epsilon}}) + rest};
}

Fold over_rows(const Type& x) { return {1, x.size() / x.shape.back(), x.shape.back()}; }

}  // namespace

PreparedKernel lower_norm(const Lowering& n) {
  const Parameter y = packed("y", n.result);
  const Code code =
      n.spec.is(op::kLayerNorm) ? row_code(n, {packed("bias", n[2]), y}, kLayerNorm) : row_code(n, {y}, kRmsNorm);
  launch_rows(n.sequence, code, n[0]);
  return n.sequence.finish({{0, 0}});
}

PreparedKernel lower_norm_grad(const Lowering& n) {
  const Fold fold = over_rows(n[0]);
  const Parameter dy = packed("dy", n[2]);
  const Parameter statistics = {"statistics", n.sequence.scratch({DType::kF32, {fold.length, 2}})};
  launch_rows(n.sequence, row_code(n, {dy, packed("dx", n.result), statistics}, kInputGradient), n[0]);

  const bool has_bias = n.spec.is(op::kLayerNormGrad);
  Code code = {.parameters = {packed("x", n[0]), dy, statistics, {"dscale", n.results[1]}},
               .width = pack_width(fold.inner, {n[0], n[2]}),
               .body = substitute(kVectorGradients, {{"$add_bias", has_bias ? "add1(lane, dys.lanes[lane]);" : ""}})};
  std::vector totals = {Total::of(ScalarOp::kAdd, DType::kF32, "dscale[at] = dscale_t(total);")};
  if (has_bias) {
    code.parameters.push_back({"dbias", n.results[2]});
    totals.push_back(Total::of(ScalarOp::kAdd, DType::kF32, "dbias[at] = dbias_t(total);"));
  }
  launch_reduction(n.sequence, code, fold, totals);
  return n.sequence.finish();
}

PreparedKernel lower_moments(const Lowering& n) {
  const Fold fold = over_rows(n[0]);
  const Code code = {.parameters = {packed("x", n[0]), {"mean", n.results[0]}, {"variance", n.results[1]}},
                     .width = pack_width(fold.inner, n.operands),
                     .definitions = kMoments,
                     .body = kMomentsTerm};
  const Total moments = {
      .type = "Moments",
      .bytes = 3 * sizeof(float),
      .identity = "Moments()",
      .combine = "merge(a, b)",
      .finish = "mean[at] = mean_t(total.mean), variance[at] = variance_t(total.squares / total.count);",
  };
  launch_reduction(n.sequence, code, fold, {moments});
  return n.sequence.finish();
}

}  // namespace gradloom::cuda
