// Mixed precision. Products take 16-bit factors, and the activations and gradients that pass from kernel to kernel are
// stored in 16 bits. All arithmetic stays f32.
//
// A value is rounded once, where it is made, so that the forward and backward passes see the same number. What is
// rounded follows PyTorch's autocast: the results of products and norms, and what ordinary arithmetic makes of those.
// It leaves out what a function with a wide range reads, the loss, the weights' gradients and the loss scale.
#include <map>

#include "ir/rewrite.h"
#include "ops/flash_attention.h"
#include "ops/ops.h"
#include "passes/loss_scale.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

bool is_norm(const Node& node) { return node.is(op::kLayerNorm) || node.is(op::kRmsNorm); }
bool is_norm_grad(const Node& node) { return node.is(op::kLayerNormGrad) || node.is(op::kRmsNormGrad); }

// How many of a product's leading operands are its factors. An outer product has no work to save, and is how positions
// become angles.
size_t factor_count(const Graph& graph, const Node& node) {
  if (node.origin.role == Role::kLoss || node.origin.role == Role::kOptimize) return 0;
  if (node.is(op::kAttention) || node.is(op::kFlashAttention)) return 3;
  if (node.is(op::kAttentionGrad)) return 4;
  if (node.is(op::kFlashAttentionGrad)) return 5;
  if (!node.is(op::kMatmul) || node.origin.role == Role::kBackward) return sums_products(node) ? 2 : 0;
  const Type& a = graph.type(node.operands[0]);
  return a.shape[a.rank() - (node.attributes[attr::kTransposeA] ? 2 : 1)] > 1 ? 2 : 0;
}

// Whether a small relative error in this operand is a small error in the result, whose range is no wider.
bool is_tolerant(ScalarOp op, size_t operand) {
  using enum ScalarOp;
  constexpr std::array kTolerant = {kAdd,  kSub,     kMul, kNeg, kAbs,   kRelu,   kGelu,  kGeluTanh, kErf,
                                    kTanh, kSigmoid, kMax, kMin, kClamp, kSelect, kEqual, kLess,     kLessEqual};
  return std::ranges::find(kTolerant, op) != kTolerant.end() || (op == kDiv && operand == 0);
}

class Narrowing {
 public:
  Narrowing(const Graph& graph, DType half)
      : graph_(graph),
        half_(half),
        is_scale_(scale_values(graph)),
        is_stored_(unfused_values(graph)),
        needs_f32_(graph.values.size()),
        is_rough_(graph.values.size()) {
    for (const ValueId output : graph.outputs) needs_f32_[output] = true;
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (node->is(elementwise_op(ScalarOp::kClamp)) && !has_exact_bounds(*node)) needs_f32_[node->results[0]] = true;
      for (size_t i = 0; i < node->operands.size(); ++i) {
        if (needs_f32(*node, i)) needs_f32_[node->operands[i]] = true;
      }
    }
    for (const Node& node : graph.nodes) {
      const bool is_rough = makes_rough(node);
      const bool gives_three = node.is(op::kAttentionGrad) || node.is(op::kFlashAttentionGrad);
      for (const ValueId result : sublist(node.results, 0, gives_three ? 3 : 1)) {
        is_rough_[result] = is_rough && !needs_f32_[result] && graph.type(result).dtype == DType::kF32;
      }
    }
  }

  Graph run() {
    return rewrite(graph_, [this](Builder& builder, const Node& node, const Values& operands) {
      return add(builder, node, operands);
    });
  }

 private:
  // The gradient compares the result with the bounds, so rounding must leave those as they are.
  bool has_exact_bounds(const Node& clamp) const {
    return std::ranges::all_of(sublist(clamp.operands, 1), [&](ValueId bound) {
      const Node* node = graph_.producer(bound);
      while (node != nullptr && is_view(*node)) node = graph_.producer(node->operands[0]);
      if (node == nullptr || !node->is(op::kConstant)) return false;
      const Tensor& value = node->attributes[attr::kValue];
      return identical(converted(converted(value, half_), value.dtype()), value);
    });
  }

  bool needs_f32(const Node& node, size_t operand) const {
    const Role role = node.origin.role;
    if (node.is(op::kCrossEntropy) || node.is(op::kCrossEntropyGrad)) return operand > 0;
    if (operand < factor_count(graph_, node)) return false;
    if (role == Role::kOptimize) return true;
    const bool passes_need_on = needs_f32_[node.results[0]];
    if (only_moves(node) || sums_products(node)) return passes_need_on;
    if (node.op->kind == OpKind::kElementwise) {
      return passes_need_on || role == Role::kLoss ||
             (role == Role::kForward && !is_tolerant(node.op->scalar, operand));
    }
    if (node.op->kind == OpKind::kReduction) return role == Role::kLoss;
    if (node.is(op::kGather) || is_scatter(*node.op)) return operand == 0 && (passes_need_on || is_scatter(*node.op));
    return !is_norm(node) && !is_norm_grad(node) && !node.is(op::kMoments) && !node.is(op::kMaxPool) &&
           !node.is(op::kMaxUnpool);
  }

  bool makes_rough(const Node& node) const {
    if (factor_count(graph_, node) > 0 || (is_norm(node) && node.origin.role == Role::kForward)) return true;
    if (node.op->kind == OpKind::kReduction || node.is(op::kMoments) || node.is(op::kCrossEntropy)) return false;
    return any(look_up(is_rough_, node.operands)) && !is_scatter(*node.op);
  }

  // x, rounded. The copy is made behind any views, so that all the products that read x share it. An input is rounded
  // for each reader instead, since a kernel may do that as it reads.
  Value rounded(Value x) {
    if (x.dtype() != DType::kF32) return x;
    const Node* node = x.producer();
    if (before_reshapes(x).producer() == nullptr) return convert(x, half_);
    if (x.is(ScalarOp::kConvert) && x.operand(0).dtype() == half_) return x.operand(0);
    if (is_view(*node)) return x.builder().copy(*node, {rounded(x.operand(0))})[0];
    if (!copies_.contains(x.id())) copies_[x.id()] = convert(x, half_);
    return copies_[x.id()];
  }

  Values add(Builder& builder, const Node& node, Values operands) {
    const bool reads_scale = any(look_up(is_scale_, node.operands));
    const auto is_narrow = [&](ValueId result) { return is_rough_[result] && is_stored_[result]; };
    if (is_view(node)) return builder.copy(node, operands);
    const bool moves_halves = (only_moves(node) || node.is(op::kGather)) && is_narrow(node.results[0]) && !reads_scale;
    const size_t factors = reads_scale ? 0 : factor_count(graph_, node);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (i < factors || moves_halves) operands[i] = rounded(operands[i]);
      if (!moves_halves) operands[i] = convert(operands[i], graph_.type(node.operands[i]).dtype);
    }
    Regions regions = node.regions;
    for (Region& region : regions) region = reads_scale ? region : make_region(narrow(*region, half_));
    Values results = builder.add_multiple(*node.op, operands, node.attributes, regions);
    for (size_t i = 0; i < results.size(); ++i) {
      if (is_narrow(node.results[i])) results[i] = convert(results[i], half_);
    }
    return results;
  }

  const Graph& graph_;
  DType half_;
  Flags is_scale_;
  Flags is_stored_;
  Flags needs_f32_;
  Flags is_rough_;  // it has 16 bits' accuracy at best, so storing it in 16 bits loses little
  std::map<ValueId, Value> copies_;
};

}  // namespace

Graph narrow(const Graph& graph, DType half) { return Narrowing(graph, half).run(); }

}  // namespace gradloom
