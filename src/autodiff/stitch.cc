#include "autodiff/stitch.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

// A region and its backward pass in one graph: (inputs..., cotangents...) -> gradients...
struct Joint {
  Graph graph;
  ValueIds outputs;  // the region's own
  int64_t forward_nodes = 0;
};

Joint differentiate(const StitchRequest& request, std::shared_ptr<Stitcher> stitcher) {
  const Graph& region = *request.region;
  Builder builder({.role = Role::kBackward});
  const Values inputs = builder.inputs_like(region);
  const Values cotangents = builder.inputs(flagged(region.types(region.outputs), request.seeded));
  const Tape tape(builder, region, inputs, request.wrt, request.seeded, std::move(stitcher));
  Joint joint = {.forward_nodes = std::ssize(builder.graph().nodes)};
  for (const Value output : tape.outputs()) joint.outputs.push_back(output.id());
  const Values gradients = tape.backward(unflagged(cotangents, request.seeded));
  joint.graph = builder.finish(or_zeros(flagged(gradients, request.wrt), flagged(inputs, request.wrt)));
  return joint;
}

// Walks back from the gradients, and stops at each forward value that is worth saving. A view never is: it is free to
// make again, and may be larger than its operand.
ValueIds values_to_save(const Joint& joint, const Flags& save) {
  const Graph& graph = joint.graph;
  Flags descends(graph.values.size());
  for (size_t i = 0; i < save.size(); ++i) descends[graph.inputs[i]] = save[i];
  for (int64_t i = 0; i < joint.forward_nodes; ++i) {
    const Node& node = graph.nodes[i];
    const bool flag = std::ranges::any_of(node.operands, [&](ValueId operand) { return descends[operand]; });
    for (const ValueId result : node.results) descends[result] = flag;
  }

  ValueIds saved;
  Flags needed(graph.values.size());
  for (const ValueId output : graph.outputs) needed[output] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const ValueId result : flagged(node->results, look_up(needed, node->results))) {
      if (descends[result] && !is_view(*node)) {
        saved.push_back(result);
      } else {
        for (const ValueId operand : node->operands) needed[operand] = true;
      }
    }
  }
  return saved;
}

Graph forward_part(const Joint& joint, int64_t input_count, const ValueIds& saved) {
  Graph graph = joint.graph;
  graph.inputs.resize(input_count);
  graph.input_names.resize(input_count);
  graph.nodes.resize(joint.forward_nodes);
  graph.outputs = chain(joint.outputs, saved);
  return rewrite(graph, nullptr);
}

Graph backward_part(const Joint& joint, int64_t input_count, const ValueIds& saved) {
  const Graph& graph = joint.graph;
  Builder builder;
  const Values inputs = builder.inputs(graph.types(sublist(graph.inputs, 0, input_count)));
  Values restored(graph.values.size());
  assign(restored, saved, builder.inputs(graph.types(saved)));
  const Values cotangents = builder.inputs(graph.types(sublist(graph.inputs, input_count)));
  const RewriteRule restore = [&](Builder& /*builder*/, const Node& node, const Values& operands) {
    Origin origin = node.origin;
    if (origin.role < Role::kBackward) origin.role = Role::kRecompute;
    const Builder::Scope scope(builder, origin);
    Values results = builder.copy(node, operands);
    for (size_t i = 0; i < results.size(); ++i) {
      if (const Value value = restored[node.results[i]]) results[i] = value;
    }
    return results;
  };
  return remove_dead_nodes(builder.finish(replay(builder, graph, chain(inputs, cotangents), restore)));
}

}  // namespace

const Stitched& Stitcher::stitch(const StitchRequest& request) {
  if (const auto found = done_.find(request); found != done_.end()) return found->second;
  const Joint joint = differentiate(request, shared_from_this());
  const ValueIds saved = values_to_save(joint, request.save);
  const int64_t input_count = std::ssize(request.wrt);
  return done_[request] = {make_region(forward_part(joint, input_count, saved)),
                           make_region(backward_part(joint, input_count, saved))};
}

Values or_zeros(Values gradients, const Values& like) {
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) gradients[i] = zeros_like(like[i]);
  }
  return gradients;
}

}  // namespace gradloom
