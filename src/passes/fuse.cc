// Groups elementwise nodes, and the reductions of their results, so that each group passes over memory once.
//
// In a fused region, the elementwise values all have the same number of elements, and are walked in row-major order,
// so a reshape is free. Transposes, broadcasts and slices apply only to the region's inputs, and are repeated in each
// group that reads them. Reductions come last, and all fold the same part of that order.
//
// A node joins the groups of its operands while they are open, which is until something outside reads a result. No
// path leaves an open group, so joining makes no cycle, and the group can run where its last node was.
#include <map>

#include "base/shape.h"
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

// Keeps a kernel's registers in the first-level cache, or near it.
constexpr size_t kMaxGroupNodes = 64;

bool is_repeated(const Node& node) { return is_view(node) || node.is(op::kIota); }
bool is_member(const Node& node) {
  return node.op->kind == OpKind::kElementwise || node.op->kind == OpKind::kReduction;
}

struct Group {
  std::vector<int> nodes;  // ascending
  std::optional<Fold> fold;
  bool is_open = true;
};

class Grouping {
 public:
  static constexpr int kNone = -1;

  explicit Grouping(const Graph& graph)
      : graph_(graph), group_of_(graph.values.size(), kNone), escapes_(graph.values.size()) {
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      const Node& node = graph.nodes[index];
      if (is_member(node)) {
        add_member(index);
      } else if (!is_repeated(node)) {
        for (const ValueId operand : node.operands) read_from_outside(operand);
      }
    }
    for (const ValueId output : graph.outputs) read_from_outside(output);
  }

  const Group& group_of(const Node& member) const { return groups_[group_of_[member.results[0]]]; }
  const Flags& escapes() const { return escapes_; }

 private:
  ValueId source(ValueId value, bool through_strides) const {
    for (const Node* node = graph_.producer(value); node != nullptr; node = graph_.producer(value)) {
      const bool passes = node->is(op::kReshape) || (through_strides && node->op->kind == OpKind::kStrided);
      if (!passes) break;
      value = node->operands[0];
    }
    return value;
  }

  void read_from_outside(ValueId value) {
    value = source(value, true);
    escapes_[value] = true;
    if (group_of_[value] != kNone) groups_[group_of_[value]].is_open = false;
  }

  // Whether a member can read this value from a register.
  bool is_in_registers(ValueId value) const {
    return group_of_[value] != kNone && graph_.producer(value)->op->kind == OpKind::kElementwise;
  }

  bool can_join(const Group& group, const Group& other) const {
    const Origin& a = graph_.nodes[group.nodes[0]].origin;
    const Origin& b = graph_.nodes[other.nodes[0]].origin;
    return other.is_open && a.role == b.role && a.placement == b.placement &&
           (!group.fold || !other.fold || group.fold == other.fold) &&
           group.nodes.size() + other.nodes.size() <= kMaxGroupNodes;
  }

  void add_member(int index) {
    const Node& node = graph_.nodes[index];
    for (const ValueId operand : node.operands) {
      if (!is_in_registers(source(operand, false))) read_from_outside(operand);
    }
    int id = static_cast<int>(groups_.size());
    Group& group = groups_.emplace_back(Group{{index}});
    group_of_[node.results[0]] = id;
    if (node.op->kind == OpKind::kReduction) {
      group.fold = Fold::of(graph_.type(node.operands[0]).shape, node.attributes[attr::kAxes]);
    }
    for (const ValueId operand : node.operands) {
      const ValueId value = source(operand, false);
      if (!is_in_registers(value) || group_of_[value] == id) continue;
      Group& other = groups_[group_of_[value]];
      if (!can_join(group, other)) {
        read_from_outside(value);
        continue;
      }
      for (const int member : other.nodes) group_of_[graph_.nodes[member].results[0]] = id;
      group.nodes = chain(std::move(other.nodes), group.nodes);
      if (other.fold) group.fold = other.fold;
    }
    std::ranges::sort(group.nodes);
  }

  const Graph& graph_;
  std::deque<Group> groups_;
  std::vector<int> group_of_;  // by value
  Flags escapes_;
};

// Builds one group's region, taking in the views that lead to it.
class RegionBuilder {
 public:
  explicit RegionBuilder(const Graph& graph) : graph_(graph) {}

  Region build(const Group& group, const ValueIds& results) {
    for (const int index : group.nodes) {
      const Node& node = graph_.nodes[index];
      Values operands;
      for (const ValueId operand : node.operands) operands.push_back(get(operand, false));
      add(node, operands);
    }
    Values outputs;
    for (const ValueId result : results) outputs.push_back(inner_.at(result));
    return make_region(builder_.finish(outputs));
  }

  const ValueIds& operands() const { return operands_; }

 private:
  Value add(const Node& node, const Values& operands) {
    const Builder::Scope scope(builder_, node.origin);
    return inner_[node.results[0]] = builder_.copy(node, operands)[0];
  }

  bool is_reshaped_input(ValueId value) const {
    const Node* node = graph_.producer(value);
    return node == nullptr || !is_repeated(*node) || (node->is(op::kReshape) && is_reshaped_input(node->operands[0]));
  }

  // Strides can be laid over memory, or over other strides, but not over a reshape of those, or over an iota.
  Value get(ValueId value, bool is_under_strides) {
    const Node* node = graph_.producer(value);
    const bool is_strided = node != nullptr && node->op->kind == OpKind::kStrided;
    if (is_under_strides && !is_strided && !is_reshaped_input(value)) return input(value);
    if (inner_.contains(value)) return inner_[value];
    if (node == nullptr || !is_repeated(*node)) return input(value);
    return add(*node,
               node->operands.empty() ? Values() : Values{get(node->operands[0], is_under_strides || is_strided)});
  }

  Value input(ValueId value) {
    if (!inputs_.contains(value)) {
      inputs_[value] = builder_.input(graph_.type(value));
      operands_.push_back(value);
    }
    return inputs_[value];
  }

  const Graph& graph_;
  Builder builder_;
  std::map<ValueId, Value> inner_;
  std::map<ValueId, Value> inputs_;
  ValueIds operands_;
};

}  // namespace

Flags unfused_values(const Graph& graph) { return Grouping(graph).escapes(); }

Graph fuse_elementwise(const Graph& graph) {
  const Grouping grouping(graph);
  Builder builder;
  Values values(graph.values.size());
  assign(values, graph.inputs, builder.inputs_like(graph));
  // A view is added when it is first read, because its operand's group may run later than the view stood.
  const std::function<Values(const ValueIds&)> get = [&](const ValueIds& ids) {
    for (const ValueId id : ids) {
      if (values[id]) continue;
      const Node& view = *graph.producer(id);
      const Values operands = get(view.operands);
      const Builder::Scope scope(builder, view.origin);
      values[id] = builder.copy(view, operands)[0];
    }
    return look_up(values, ids);
  };

  for (const Node& node : graph.nodes) {
    const Builder::Scope scope(builder, node.origin);
    if (is_repeated(node)) continue;
    if (!is_member(node)) {
      assign(values, node.results, builder.copy(node, get(node.operands)));
      continue;
    }
    const Group& group = grouping.group_of(node);
    if (&graph.nodes[group.nodes.back()] != &node) continue;
    ValueIds results;
    for (const int index : group.nodes) results.push_back(graph.nodes[index].results[0]);
    std::erase_if(results, [&](ValueId result) { return !grouping.escapes()[result]; });
    if (results.empty()) continue;
    RegionBuilder region(graph);
    const Region body = region.build(group, results);
    assign(values, results, builder.add_multiple(op::kFused, get(region.operands()), {}, {body}));
  }
  return remove_dead_nodes(builder.finish(get(graph.outputs)));
}

}  // namespace gradloom
