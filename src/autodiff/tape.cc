#include "autodiff/tape.h"

#include "autodiff/control_flow.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

Flags present(const Values& values) {
  Flags flags;
  for (const Value value : values) flags.push_back(static_cast<bool>(value));
  return flags;
}

Flags active_outputs(const Graph& region, const Flags& wrt) {
  return look_up(active_values(region, wrt), region.outputs);
}

Flags active_results(const Node& node, const Flags& operands) {
  const int64_t count = std::ssize(node.results);
  Flags results(count, any(operands) && node.op->gradient != no_gradient);
  if (node.regions.empty() || !any(operands)) return results;
  const Graph& region = *node.regions[0];
  if (node.is(op::kIf)) {
    const Flags first = active_outputs(region, sublist(operands, 1));
    const Flags second = active_outputs(*node.regions[1], sublist(operands, 1));
    for (int64_t i = 0; i < count; ++i) results[i] = first[i] || second[i];
    return results;
  }
  if (node.is(op::kWhile)) {
    return look_up(active_loop_values(region, sublist(operands, 1), count, 1), sublist(region.inputs, 0, count));
  }
  if (node.is(op::kScan)) {
    const int64_t carried = ScanLayout::of(node.attributes).carried;
    return look_up(active_loop_values(region, operands, carried, 0),
                   chain(sublist(region.inputs, 0, carried), sublist(region.outputs, carried)));
  }
  return active_outputs(region, operands);
}

// For each value, whether a gradient can reach it from a seeded output.
Flags useful_values(const Graph& graph, const Flags& active, const Flags& seeded) {
  Flags useful(graph.values.size());
  for (size_t i = 0; i < seeded.size(); ++i) {
    if (seeded[i]) useful[graph.outputs[i]] = active[graph.outputs[i]];
  }
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!any(look_up(useful, node->results))) continue;
    for (const ValueId operand : node->operands) useful[operand] = active[operand];
  }
  return useful;
}

}  // namespace

Flags active_values(const Graph& graph, const Flags& wrt) {
  Flags active(graph.values.size());
  const auto mark = [&](const ValueIds& ids, const Flags& flags) {
    for (size_t i = 0; i < ids.size(); ++i) active[ids[i]] = flags[i] && is_float(graph.type(ids[i]).dtype);
  };
  mark(graph.inputs, wrt);
  for (const Node& node : graph.nodes) mark(node.results, active_results(node, look_up(active, node.operands)));
  return active;
}

Flags active_loop_values(const Graph& region, Flags wrt, int64_t carried, int64_t first_output) {
  while (true) {
    Flags active = active_values(region, wrt);
    const Flags before = wrt;
    for (int64_t i = 0; i < carried; ++i) wrt[i] = wrt[i] || active[region.outputs[first_output + i]];
    if (wrt == before) return active;
  }
}

Tape::Tape(Builder& builder, const Graph& graph, const Values& inputs, const Flags& wrt, const Flags& seeded,
           std::shared_ptr<Stitcher> stitcher)
    : builder_(builder),
      graph_(graph),
      stitcher_(stitcher ? std::move(stitcher) : std::make_shared<Stitcher>()),
      active_(active_values(graph, wrt)),
      values_(graph.values.size()) {
  const Flags useful = useful_values(graph, active_, seeded);
  assign(values_, graph.inputs, inputs);
  for (const Node& node : graph.nodes) {
    const Builder::Scope scope(builder, node.origin);
    const Flags reached = look_up(useful, node.results);
    if (any(reached)) {
      Linearization linear = linearize(node, look_up(active_, node.operands), reached);
      assign(values_, node.results, linear.results);
      entries_.emplace_back(&node, std::move(linear.pullback));
    } else {
      assign(values_, node.results, builder.copy(node, look_up(values_, node.operands)));
    }
  }
}

Linearization Tape::linearize(const Node& node, const Flags& wanted, const Flags& seeded) {
  const Values operands = look_up(values_, node.operands);
  if (!node.regions.empty()) return linearize_control_flow(stitcher_, builder_, node, operands, wanted, seeded);
  const Values results = builder_.copy(node, operands);
  return {results, [=, this, &node](const Values& cotangents) {
            const GradientRule rule = node.op->gradient;
            const Values gradients =
                rule != nullptr ? rule({operands, results, cotangents, wanted, node.attributes}) : Values();
            return gradients.empty() ? through_decomposition(node, wanted, cotangents) : gradients;
          }};
}

Values Tape::through_decomposition(const Node& node, const Flags& wanted, const Values& cotangents) const {
  const Graph pieces = decomposition_of(graph_, node);
  const Tape tape(builder_, pieces, look_up(values_, node.operands), wanted, present(cotangents), stitcher_);
  return tape.backward(cotangents);
}

Values Tape::backward(const Values& cotangents) const {
  Values sums(graph_.values.size());
  const auto accumulate = [&](const ValueIds& ids, const Values& gradients) {
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i] || !active_[ids[i]]) continue;
      const Type& expected = graph_.type(ids[i]);
      check(gradients[i].type() == expected, "the gradient of a {} is a {}", expected, gradients[i].type());
      sums[ids[i]] = sums[ids[i]] ? sums[ids[i]] + gradients[i] : gradients[i];
    }
  };
  accumulate(graph_.outputs, cotangents);
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    const auto& [node, pullback] = *entry;
    const Values incoming = look_up(sums, node->results);
    if (!any(present(incoming))) continue;
    const Builder::Scope scope(builder_, {Role::kBackward, node->origin.placement, node->origin.source});
    accumulate(node->operands, pullback(incoming));
  }
  return look_up(sums, graph_.inputs);
}

}  // namespace gradloom
