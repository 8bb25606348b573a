#include "backends/cuda/lower/lowering.h"

namespace gradloom::cuda {
namespace {

// Models hide keys with the least f32. It must stay finite, or a row that is wholly hidden would change its meaning.
constexpr const char* kRoundMask = R"(
  const f32 value = mask[i], limit = $limit;
  rounded[i] = rounded_t(fabsf(value) == infinity() ? value : minimum(maximum(value, -limit), limit));
)";

Array rounded_mask(Sequence& sequence, const Array& mask, DType dtype) {
  if (mask.dtype == dtype || !is_half(dtype)) return converted(sequence, mask, dtype);
  Array rounded = sequence.scratch({dtype, mask.shape});
  // That of bf16 leaves room for the library's change of base.
  const std::string body = substitute(kRoundMask, {{"$limit", dtype == DType::kF16 ? "65504" : "1e38f"}});
  launch_each(sequence, {.parameters = {{"mask", mask}, {"rounded", rounded}}, .body = body}, mask.size());
  return rounded;
}

}  // namespace

PreparedKernel lower_attention(const Lowering& n) {
  const bool is_gradient = n.spec.is(op::kAttentionGrad);
  const bool has_mask = n.operands.size() > (is_gradient ? 4U : 3U);
  const DType dtype = n[0].dtype;
  const auto library = n.sequence.driver().prepare(Attention{
      .is_gradient = is_gradient,
      .q = n[0].shape,
      .k = n[1].shape,
      .v = n[2].shape,
      .mask = has_mask ? std::optional(n.operands.back().shape) : std::nullopt,
      .scale = n.attributes[attr::kScale],
      .dtype = dtype,
  });
  if (!library) return lower_decomposed(n, dtype, strf("attention on {} stores its scores", dtype));

  ArrayList operands = n.operands;
  if (has_mask) operands.back() = rounded_mask(n.sequence, operands.back(), dtype);
  ArrayList results = n.results;
  for (Array& result : results) {
    if (result.dtype != dtype) result = n.sequence.scratch({dtype, result.shape});
  }
  n.sequence.add(*library, chain(operands, results));
  for (size_t i = 0; i < results.size(); ++i) {
    if (n.results[i].dtype != dtype) launch_conversion(n.sequence, n.results[i], results[i]);
  }
  return n.sequence.finish();
}

}  // namespace gradloom::cuda
