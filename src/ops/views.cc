#include "ops/views.h"

#include "ops/constant.h"
#include "ops/movement.h"

namespace gradloom {
namespace {

bool is_dense(const StridedView& view) {
  const Ints dense = dense_strides(view.shape);
  return std::ranges::all_of(iota(0, std::ssize(dense)),
                             [&](int64_t axis) { return view.shape[axis] == 1 || view.strides[axis] == dense[axis]; });
}

}  // namespace

StridedView view_after(const Node& node, StridedView view) {
  const Attributes& attributes = node.attributes;
  if (node.is(op::kTranspose)) {
    const Ints& permutation = attributes[attr::kPermutation];
    return {pick(view.shape, permutation), pick(view.strides, permutation), view.offset};
  }
  if (node.is(op::kSlice))
    return view.sliced(attributes[attr::kShape], attributes[attr::kStarts], attributes[attr::kSteps]);
  for (const int64_t axis : attributes[attr::kAxes]) view.strides.insert(view.strides.begin() + axis, 0);
  return {attributes[attr::kShape], view.strides, view.offset};
}

std::vector<View> find_views(const Graph& graph) {
  std::vector<View> views;
  views.reserve(graph.values.size());
  for (ValueId value = 0; value < std::ssize(graph.values); ++value) views.push_back({value});
  for (const Node& node : graph.nodes) {
    if (node.is(op::kReshape)) views[node.results[0]] = views[node.operands[0]];
    if (node.op->kind != OpKind::kStrided) continue;
    const Type& type = graph.type(node.operands[0]);
    const StridedView part = view_after(node, StridedView::dense(type.shape));
    const View whole = views[node.operands[0]];
    if (is_dense(part)) views[node.results[0]] = {whole.root, whole.offset + part.offset * size_of(type.dtype)};
  }
  return views;
}

bool needs_kernel(const Node& node, const std::vector<View>& views) {
  return !node.is(op::kConstant) && views[node.results[0]].root == node.results[0];
}

}  // namespace gradloom
