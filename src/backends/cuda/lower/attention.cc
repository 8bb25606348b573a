// Attention through the library, which is given only what it is sure to get right. A query is odd if its mask hides
// every key or is far from zero, or if the library's statistic for it is not finite. Kernels before the library make
// the mask tame, and kernels after it compute the odd queries again by the plain formula. As a rule there are none.
#include "backends/cuda/codegen/reduction.h"
#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/lower/attention_text.h"
#include "backends/cuda/lower/lowering.h"
#include "ops/flash_attention.h"

namespace gradloom::cuda {
namespace {

class FlashAttention {
 public:
  explicit FlashAttention(const Lowering& n)
      : n_(n),
        sequence_(n.sequence),
        has_mask_(std::ssize(n.operands) == n.spec.op->operands.most),
        attention_{.is_gradient = n.spec.is(op::kFlashAttentionGrad),
                   .q = n[0].shape,
                   .k = n[1].shape,
                   .v = n[2].shape,
                   .is_causal = n.attributes.has(attr::kCausal),
                   .scale = n.attributes[attr::kScale],
                   .dtype = n[0].dtype} {
    const Shape& q = attention_.q;
    const Shape mask = has_mask_ ? n.operands.back().shape : Shape(4, 1);
    if (has_mask_) attention_.bias = {mask[0], mask[1], q[1], attention_.k[1]};
    const Masking masking = masking_of(n.attributes);
    const auto flag = [](bool holds) { return holds ? 1 : 0; };
    sizes_ = {{"kSamples", q[0]},
              {"kQueries", q[1]},
              {"kHeads", q[2]},
              {"kDepth", q[3]},
              {"kKeys", attention_.k[1]},
              {"kKeyHeads", attention_.k[2]},
              {"kValueDepth", attention_.v[3]},
              {"kMaskSamples", mask[0]},
              {"kMaskHeads", mask[1]},
              {"kMaskQueries", mask[2]},
              {"kHasMask", flag(has_mask_)},
              {"kCausal", flag(attention_.is_causal)},
              {"kHides", flag(masking.hides || !has_mask_)},
              {"kGuard", static_cast<int64_t>(masking.guard)}};
  }

  PreparedKernel lower() {
    const DType dtype = attention_.dtype;
    const std::optional<LibraryCall> library = sequence_.driver().prepare(attention_);
    if (!library) return lower_attention(n_);

    ArrayList results = n_.results;
    const size_t rounded = attention_.is_gradient ? 3 : 1;
    for (size_t i = 0; i < rounded; ++i) {
      if (results[i].dtype != dtype) results[i] = sequence_.scratch({dtype, results[i].shape});
    }
    // Without a mask, the kernels are given something in its place that they never read.
    known_ = {{"q", n_[0]}, {"k", n_[1]}, {"v", n_[2]}, {"mask", has_mask_ ? n_.operands.back() : n_[0]}};
    const Array is_odd = has_mask_ ? sequence_.scratch({DType::kBool, sublist(*attention_.bias, 0, 3)}) : n_[0];
    const ArrayList tamed = has_mask_ ? tame_mask(is_odd) : ArrayList();
    sequence_.add(*library, chain(sublist(n_.operands, 0, n_.spec.op->operands.least), tamed, results));
    known_.push_back({"is_odd", is_odd});
    known_.push_back({"statistics", attention_.is_gradient ? n_[5] : results[1]});
    if (!attention_.is_gradient) {
      launch_each(sequence_, code(kRepairResult, {{"y", results[0]}}), results[1].size());
    } else {
      if (has_mask_) clear_padding(tamed[2], results);
      repair_gradients(results);
    }
    for (size_t i = 0; i < rounded; ++i) {
      if (n_.results[i].dtype != dtype) launch_conversion(sequence_, n_.results[i], results[i]);
    }
    return sequence_.finish();
  }

 private:
  Code code(const char* body, const std::vector<Parameter>& more) const {
    const auto number = [](double value) { return literal(filled({DType::kF32, {}}, value)); };
    return {.parameters = chain(known_, more),
            .sizes = sizes_,
            .definitions =
                substitute(kPlainQuery, {{"$scale", number(attention_.scale)}, {"$hiding", number(kHidingScore)}}),
            .body = body};
  }

  // Gives the library's three arrays.
  ArrayList tame_mask(const Array& is_odd) {
    const int64_t samples = attention_.q[0], rows = is_odd.size();
    const int64_t stride = round_up(attention_.k[1], Attention::kRowGrain);
    const Array bias = sequence_.scratch({attention_.dtype, chain(is_odd.shape, Shape{stride})});
    const Array ends = sequence_.scratch({DType::kI32, {rows}});
    Code tame = code(kTameMask, {{"bias", bias}, {"is_odd", is_odd}, {"ends", ends}});
    tame.sizes.emplace_back("kStride", stride);
    launch(sequence_, tame, {ceil_div(rows * kWarp, kBlock), 1, 1}, kBlock);

    const Array queries = sequence_.scratch({DType::kI32, {samples}}), keys = sequence_.scratch(queries);
    launch_reduction(sequence_, code(kLastKey, {{"ends", ends}, {"queries", queries}, {"keys", keys}}),
                     {samples, rows / is_odd.shape[0], 1}, {Total::of(ScalarOp::kMax, DType::kI32, kStoreLengths)});
    return {bias, queries, keys};
  }

  void clear_padding(const Array& keys, const ArrayList& gradients) {
    for (const Array& gradient : sublist(gradients, 1)) {
      Code clear = {.parameters = {{"keys", keys}, packed("gradient", gradient)},
                    .sizes = {{"kKeys", gradient.shape[1]}, {"kRow", element_count(gradient.shape, 2, 4)}},
                    .width = pack_width(gradient.shape[3], {gradient}),
                    .body = kClearPadding};
      launch_each(sequence_, clear, gradient.size());
    }
  }

  void repair_gradients(const ArrayList& gradients) {
    const Shape& k = attention_.k;
    const int64_t queries = n_[5].size(), heads = k[0] * k[2];
    known_.push_back({"dy", n_[3]});
    known_.push_back({"is_spoilt", sequence_.scratch({DType::kI32, {heads}})});
    launch_reduction(sequence_, code(kFindSpoilt, {}), {heads, queries / heads, 1},
                     {Total::of(ScalarOp::kMax, DType::kI32, "is_spoilt[at] = total;")});
    known_.push_back({"sums", sequence_.scratch({DType::kF32, {queries, 3}})});
    launch_each(sequence_, code(kRepairQueryGradient, {{"dq", gradients[0]}}), queries);
    launch_each(sequence_, code(kRepairKeyGradients, {{"dk", gradients[1]}, {"dv", gradients[2]}}), heads * k[1]);
  }

  const Lowering& n_;
  Sequence& sequence_;
  bool has_mask_;
  Attention attention_;
  std::vector<std::pair<std::string, int64_t>> sizes_;
  std::vector<Parameter> known_;  // that every kernel from here on takes
};

}  // namespace

// The scores of one query, as in a classifier's last layer, are smaller than the keys that they come from.
PreparedKernel lower_attention(const Lowering& n) {
  return lower_decomposed(n, n[0].dtype,
                          n[0].shape[1] > 1 ? strf("attention on {} stores its scores", n[0].dtype) : "");
}

PreparedKernel lower_flash_attention(const Lowering& n) { return FlashAttention(n).lower(); }

}  // namespace gradloom::cuda
