// A node of one form is paired with the same operation in the other, and selects the operands in which they differ.
// Any such pairing is right if it makes no cycle, so a poor choice costs only a longer graph.
#include "inspect/overlay.h"

#include <map>

#include "ir/rewrite.h"
#include "ops/elementwise.h"

namespace gradloom {
namespace {

constexpr int kNone = -1;

// Where each node of the inference form goes among those of the training form.
class Pairing {
 public:
  Pairing(const Graph& training, const Graph& inference)
      : training_(training),
        inference_(inference),
        partners_(training.nodes.size()),
        unpaired_(training.nodes.size() + 1),
        twins_(inference.values.size(), kNone),
        made_at_(inference.values.size(), kNone) {
    index_what_the_loss_needs();
    assign(twins_, inference.inputs, training.inputs);
    for (const Node& node : inference.nodes) place(node);
  }

  const Node* partner(int index) const { return partners_[index]; }
  // The nodes without a partner that can run once this one of the training form has, or from the start for kNone.
  const std::vector<const Node*>& unpaired_after(int index) const { return unpaired_[index + 1]; }

 private:
  void index_what_the_loss_needs() {
    Graph loss = training_;
    loss.outputs.resize(1);
    const Flags needed = live_values(loss);
    for (int index = 0; index < std::ssize(training_.nodes); ++index) {
      const Node& node = training_.nodes[index];
      if (!node.regions.empty() || !any(look_up(needed, node.results))) continue;
      by_operands_[node.operands].push_back(index);
      by_source_[{node.origin.role, node.origin.source}].push_back(index);
    }
  }

  int choose(const std::vector<int>& candidates, const Node& node, int ready) const {
    const auto found = std::ranges::find_if(candidates, [&](int index) {
      const Node& other = training_.nodes[index];
      return index > ready && partners_[index] == nullptr && other.op == node.op &&
             other.origin.role <= node.origin.role && other.attributes == node.attributes &&
             training_.types(other.operands) == inference_.types(node.operands);
    });
    return found == candidates.end() ? kNone : *found;
  }

  void place(const Node& node) {
    int ready = kNone;
    for (const ValueId operand : node.operands) ready = std::max(ready, made_at_[operand]);
    int index = choose(by_operands_[look_up(twins_, node.operands)], node, ready);
    if (index == kNone) index = choose(by_source_[{node.origin.role, node.origin.source}], node, ready);
    for (const ValueId result : node.results) made_at_[result] = std::max(index, ready);
    if (index == kNone) return unpaired_[ready + 1].push_back(&node);
    partners_[index] = &node;
    assign(twins_, node.results, training_.nodes[index].results);
  }

  const Graph& training_;
  const Graph& inference_;
  std::map<ValueIds, std::vector<int>> by_operands_;
  std::map<std::pair<Role, std::string>, std::vector<int>> by_source_;
  std::vector<const Node*> partners_;
  std::vector<std::vector<const Node*>> unpaired_;
  // For each value of the inference form: the training form's, if they share one, and the node that it follows.
  ValueIds twins_;
  std::vector<int> made_at_;
};

}  // namespace

Graph overlay(const Graph& training, const Graph& inference) {
  const Pairing pairing(training, inference);
  Builder builder;
  Values trained(training.values.size());
  Values inferred(inference.values.size());
  const Values inputs = builder.inputs_like(training);
  assign(trained, training.inputs, inputs);
  assign(inferred, inference.inputs, inputs);
  const Value is_training = builder.input({DType::kBool, {}});

  std::map<std::tuple<ValueId, ValueId, Role>, Value> selects;
  const auto either = [&](Value first, Value second) {
    if (first == second) return first;
    Value& chosen = selects[{first.id(), second.id(), builder.origin().role}];
    if (!chosen) chosen = select(is_training, first, second);
    return chosen;
  };
  const auto add_unpaired_after = [&](int index) {
    for (const Node* node : pairing.unpaired_after(index)) {
      const Builder::Scope scope(builder, node->origin);
      assign(inferred, node->results, builder.copy(*node, look_up(inferred, node->operands)));
    }
  };
  add_unpaired_after(kNone);
  for (int index = 0; index < std::ssize(training.nodes); ++index) {
    const Node& node = training.nodes[index];
    const Node* partner = pairing.partner(index);
    const Builder::Scope scope(builder, node.origin);
    Values operands = look_up(trained, node.operands);
    for (size_t i = 0; partner != nullptr && i < operands.size(); ++i) {
      operands[i] = either(operands[i], inferred[partner->operands[i]]);
    }
    const Values results = builder.copy(node, operands);
    assign(trained, node.results, results);
    if (partner != nullptr) assign(inferred, partner->results, results);
    add_unpaired_after(index);
  }

  const Builder::Scope scope(builder, {.role = Role::kLoss, .source = "loss"});
  Values outputs = look_up(trained, training.outputs);
  outputs[0] = either(outputs[0], inferred[inference.outputs[0]]);
  return builder.finish(chain(outputs, sublist(look_up(inferred, inference.outputs), 1)));
}

}  // namespace gradloom
