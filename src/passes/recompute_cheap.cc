// Has the backward pass compute an activation or a norm again, where its operands are saved anyway. That takes about as
// long as fetching a saved copy from memory would, and no room in between.
#include <map>
#include <set>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "ops/storage.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

// A value is negligible beside one that is this many times larger.
constexpr int64_t kNegligibleRatio = 16;
// A gated activation reads two saved values, each as large as itself.
constexpr int64_t kMostReadRatio = 2;
constexpr size_t kMostRepeatedNodes = 32;

// Random numbers take longer to draw than to fetch.
bool is_quick_to_repeat(const Node& node) {
  const Node& core = core_of(node);
  return is_view(node) || core.is(op::kLayerNorm) || core.is(op::kRmsNorm) ||
         (node.op->kind == OpKind::kElementwise && node.op->scalar != ScalarOp::kHash);
}

class CheapRecomputation {
 public:
  CheapRecomputation(const Graph& graph, int64_t least_bytes) : graph_(graph), is_saved_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      if (node.origin.role != Role::kBackward) continue;
      for (const ValueId operand : node.operands) is_saved_[source(operand)] = true;
    }
    Flags stays(graph.values.size());
    for (const ValueId output : graph.outputs) stays[source(output)] = true;
    for (const Node& node : graph.nodes) {
      const ValueId value = node.results[0];
      const bool is_candidate = is_saved_[value] && !stays[value] && bytes(value) >= least_bytes;
      if (is_candidate && node.origin.role == Role::kForward && is_quick_to_repeat(node)) try_to_drop(value);
    }
  }

  Graph run() {
    if (recipes_.empty()) return graph_;
    first_.resize(graph_.values.size());
    return rewrite(graph_, [&](Builder& builder, const Node& node, Values operands) {
      assign(first_, node.operands, operands);
      for (size_t i = 0; node.origin.role == Role::kBackward && i < operands.size(); ++i) {
        if (recipes_.contains(source(node.operands[i]))) operands[i] = again(builder, node.operands[i]);
      }
      return builder.copy(node, operands);
    });
  }

 private:
  int64_t bytes(ValueId value) const { return graph_.type(value).bytes(); }

  ValueId source(ValueId value) const {
    while (graph_.producer(value) != nullptr && is_view(*graph_.producer(value))) {
      value = graph_.producer(value)->operands[0];
    }
    return value;
  }

  void try_to_drop(ValueId value) {
    std::set<ValueId> recipe;
    std::set<ValueId> read;
    int64_t read_bytes = 0;
    for (ValueIds pending = {value}; !pending.empty();) {
      const ValueId next = pending.back();
      pending.pop_back();
      const Node* node = graph_.producer(next);
      if (node != nullptr && is_view(*node)) {
        recipe.insert(next);
        pending.push_back(node->operands[0]);
      } else if (bytes(next) * kNegligibleRatio <= bytes(value)) {
        continue;
      } else if (node == nullptr || (next != value && is_saved_[next] && !recipes_.contains(next))) {
        read_bytes += read.insert(next).second ? bytes(next) : 0;
      } else if (!is_quick_to_repeat(*node) || recipe.size() > kMostRepeatedNodes) {
        return;
      } else if (recipe.insert(next).second) {
        pending = chain(std::move(pending), node->operands);
      }
    }
    if (read_bytes <= kMostReadRatio * bytes(value)) recipes_[value] = std::move(recipe);
  }

  // A dropped value, or a view of one. It is made once, for its first reader.
  Value again(Builder& builder, ValueId value) {
    const Node& producer = *graph_.producer(value);
    if (is_view(producer)) return builder.copy(producer, {again(builder, producer.operands[0])})[0];
    if (again_.contains(value)) return again_[value];
    std::map<ValueId, Value> made;
    for (const ValueId step : recipes_.at(value)) {
      const Node& node = *graph_.producer(step);
      Values operands;
      for (const ValueId id : node.operands) operands.push_back(made.contains(id) ? made[id] : first_[id]);
      const Builder::Scope scope(builder, {Role::kBackward, builder.origin().placement, node.origin.source});
      const bool is_made = again_.contains(step);
      made[step] = is_made ? again_[step] : builder.copy(node, operands)[0];
      if (!is_made && recipes_.contains(step)) again_[step] = made[step];
    }
    return again_[value];
  }

  const Graph& graph_;
  Flags is_saved_;                                // the backward pass reads it, or a view of it
  std::map<ValueId, std::set<ValueId>> recipes_;  // for each value that is dropped, those that are computed again
  Values first_;
  std::map<ValueId, Value> again_;
};

}  // namespace

Graph recompute_cheap(const Graph& graph, int64_t least_bytes) { return CheapRecomputation(graph, least_bytes).run(); }

}  // namespace gradloom
