// Has attention keep its softmax's statistics for its gradient, and says where its mask is causal, so that a GPU's
// library can leave out the blocks that are hidden.
#include <map>

#include "ir/rewrite.h"
#include "ops/flash_attention.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "passes/triangles.h"

namespace gradloom {
namespace {

// A mask that repeats along any axis but the keys is read once.
Value without_repeats(Value mask) {
  if (!mask.is(op::kBroadcast) || contains(mask.attributes()[attr::kAxes], 3)) return mask;
  return unsqueeze(mask.operand(0), mask.attributes()[attr::kAxes]);
}

// The forward pass, and what its gradient shares with it.
struct Flash {
  Attributes plain;
  Attributes attributes;
  Values mask;  // if one is left
  Values results;
};

}  // namespace

Graph keep_statistics(const Graph& graph) {
  TriangleReader triangles(graph);
  std::map<std::pair<ValueIds, int>, Flash> forwards;  // by the operands and the placement
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    if (!node.is(op::kAttention) && !node.is(op::kAttentionGrad)) return builder.copy(node, operands);
    const int64_t mask = node.op->operands.least;
    const Values heads = sublist(operands, 0, 3);
    Flash& flash = forwards[{chain(sublist(node.operands, 0, 3), sublist(node.operands, mask)), node.origin.placement}];
    if (node.is(op::kAttention) || flash.results.empty() || flash.plain != node.attributes) {
      flash = {node.attributes, node.attributes};
      if (std::ssize(operands) > mask) {
        const bool is_square = heads[0].dim(1) == heads[1].dim(1) && operands[mask].dim(2) == heads[0].dim(1);
        const auto [seen, later] = is_square ? triangles.of(node.operands[mask]) : Triangles();
        const bool is_causal = later && *later <= kHidingScore;
        if (is_causal) flash.attributes = flash.attributes.with(attr::kCausal, true);
        if (seen != 0.0 || (!is_causal && later != 0.0)) flash.mask = {without_repeats(operands[mask])};
      }
      flash.results = builder.add_multiple(op::kFlashAttention, chain(heads, flash.mask), flash.attributes);
    }
    if (node.is(op::kAttention)) return Values{flash.results[0]};
    return builder.add_multiple(op::kFlashAttentionGrad, chain(sublist(operands, 0, 4), flash.results, flash.mask),
                                flash.attributes);
  });
}

}  // namespace gradloom
