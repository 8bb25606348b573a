// Runs a wide output projection, its cross-entropy and their gradients on some rows at a time, so that the logits are
// never whole. Nothing is computed twice: the gradient of a mean does not depend on the mean's value.
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

// With fewer rows, a product spends its time reading the weights, and more so if it also adds to their gradient.
constexpr int64_t kLeastRows = 128;
constexpr int64_t kLeastRowsToSum = 512;

// The nodes that make or read the logits and their gradient.
struct Head {
  std::vector<int> nodes;  // ascending, from the projection
  Flags is_inside;         // by value: the logits, their gradient, and reshapes of those
  int64_t rows = 0;
  int64_t chunks = 0;
};

// Whether a reader of the logits or their gradient sums over the rows. Otherwise each row of its result comes from one.
bool sums_rows(const Node& node, const Flags& is_inside) {
  if (!node.is(op::kMatmul)) return node.is(op::kReduceSum);
  return is_inside[node.operands[1]] || node.attributes[attr::kTransposeA];
}

bool is_one_number(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  return node != nullptr && node->is(op::kBroadcast) && graph.type(node->operands[0]).size() == 1;
}

// Whether its result is the logits or their gradient in another form, as where a model scales or caps them.
bool keeps_form(const Node& node) { return node.is(op::kReshape) || node.op->kind == OpKind::kElementwise; }

bool can_chunk(const Graph& graph, const Node& node, const Flags& is_inside, const Type& logits) {
  if (node.op->kind == OpKind::kElementwise) {
    return std::ranges::all_of(node.operands, [&](ValueId id) { return is_inside[id] || is_one_number(graph, id); });
  }
  const Flags inside = look_up(is_inside, node.operands);
  if (std::ranges::count(inside, true) != 1) return false;
  const Type& read = graph.type(flagged(node.operands, inside)[0]);
  if (node.is(op::kReshape)) return true;
  if (node.is(op::kReduceSum))
    return node.attributes[attr::kAxes] == iota(0, read.rank() - 1) && read.shape.back() == logits.shape[1];
  if (read != logits) return false;
  if (node.is(op::kMatmul)) return inside[0] || (inside[1] && !node.attributes[attr::kTransposeB]);
  return inside[0] && (node.is(op::kCrossEntropy) || node.is(op::kCrossEntropyGrad));
}

std::optional<Head> find_head(const Graph& graph, const Node& loss, int64_t chunk_bytes) {
  const Node* projection = graph.producer(loss.operands[0]);
  while (projection != nullptr && keeps_form(*projection)) {
    const ValueIds& operands = projection->operands;
    projection = graph.producer(is_one_number(graph, operands[0]) ? operands.back() : operands[0]);
  }
  if (projection == nullptr || !projection->is(op::kMatmul) || projection->attributes[attr::kTransposeA]) return {};
  const Type& logits = graph.type(projection->results[0]);
  if (logits != graph.type(loss.operands[0]) || logits.size() == 0) return {};
  Head head = {{graph.values[projection->results[0]].producer}, Flags(graph.values.size()), logits.shape[0]};
  head.chunks = std::min(head.rows / kLeastRows, logits.bytes() / chunk_bytes);
  if (head.chunks < 2) return {};
  head.is_inside[projection->results[0]] = true;

  Flags is_after(graph.values.size());  // it depends on what the head gives
  int64_t early_bytes = 0;
  for (int index = head.nodes[0] + 1; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const bool comes_after = any(look_up(is_after, node.operands));
    const bool is_member = any(look_up(head.is_inside, node.operands));
    if (is_member && (comes_after || !can_chunk(graph, node, head.is_inside, logits))) return {};
    const bool stays_inside = is_member && (keeps_form(node) || node.is(op::kCrossEntropyGrad));
    for (const ValueId result : node.results)
      (stays_inside ? head.is_inside : is_after)[result] = is_member || comes_after;
    if (!is_member) continue;
    head.nodes.push_back(index);
    if (!sums_rows(node, head.is_inside)) continue;
    head.chunks = std::min(head.chunks, head.rows / kLeastRowsToSum);
    if (node.operands.size() < 3) early_bytes += graph.type(node.results[0]).bytes();
  }
  if (head.chunks < 2) return {};
  // The weights' gradient could otherwise wait until the activations are gone.
  const bool saves = logits.bytes() - logits.bytes() / head.chunks > early_bytes;
  return saves && !any(look_up(head.is_inside, graph.outputs)) ? std::optional(head) : std::nullopt;
}

class Chunker {
 public:
  Chunker(const Graph& graph, const Head& head) : graph_(graph), head_(head), values_(graph.values.size()) {}

  Graph run() {
    assign(values_, graph_.inputs, builder_.inputs_like(graph_));
    Flags is_needed(graph_.values.size());
    Flags is_member(graph_.nodes.size());
    for (const int index : head_.nodes) is_member[index] = true;
    Flags is_before(graph_.nodes.size());
    for (int index = head_.nodes.back(); index >= 0; --index) {
      const Node& node = graph_.nodes[index];
      is_before[index] = !is_member[index] && (index < head_.nodes[0] || any(look_up(is_needed, node.results)));
      if (!is_member[index] && !is_before[index]) continue;
      for (const ValueId operand : node.operands) is_needed[operand] = true;
    }
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      if (is_before[index]) copy(graph_.nodes[index]);
    }
    add_chunks();
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      if (!is_before[index] && !is_member[index]) copy(graph_.nodes[index]);
    }
    return builder_.finish(look_up(values_, graph_.outputs));
  }

 private:
  void copy(const Node& node) {
    const Builder::Scope scope(builder_, node.origin);
    assign(values_, node.results, builder_.copy(node, look_up(values_, node.operands)));
  }

  // The node on the rows [begin, end). A sum takes in that of the chunks before.
  Value add_chunk(const Node& node, int64_t begin, int64_t end) {
    const Builder::Scope scope(builder_, node.origin);
    Values operands = look_up(values_, node.operands);
    const Value sum = begin > 0 && sums_rows(node, head_.is_inside) ? values_[node.results[0]] : Value();
    const auto cut = [&](size_t operand, int64_t axis) {
      if (!head_.is_inside[node.operands[operand]]) operands[operand] = slice(operands[operand], axis, begin, end);
    };
    if (node.is(op::kReshape)) return operands[0];
    if (node.op->kind == OpKind::kElementwise) {
      const Shape shape = flagged(operands, look_up(head_.is_inside, node.operands))[0].shape();
      for (size_t i = 0; i < operands.size(); ++i) {
        if (!head_.is_inside[node.operands[i]]) operands[i] = broadcast_to(reshape(operands[i].operand(0), {}), shape);
      }
      return builder_.copy(node, operands)[0];
    }
    if (node.is(op::kReduceSum)) return sum ? sum + reduce_sum(operands[0], {0}) : reduce_sum(operands[0], {0});
    if (!node.is(op::kMatmul)) {
      for (size_t i = 0; i < operands.size(); ++i) cut(i, 0);
    } else if (sums_rows(node, head_.is_inside)) {
      cut(0, node.attributes[attr::kTransposeA] ? 0 : 1);
      cut(1, node.attributes[attr::kTransposeB] ? 1 : 0);
      if (sum) operands = {operands[0], operands[1], sum};
    } else {
      cut(0, 0);
      if (operands.size() == 3 && operands[2].rank() == 2) cut(2, 0);
    }
    return builder_.copy(node, operands)[0];
  }

  void add_chunks() {
    std::vector<Values> parts(head_.nodes.size());
    for (int64_t chunk = 0; chunk < head_.chunks; ++chunk) {
      for (size_t i = 0; i < parts.size(); ++i) {
        const Node& node = graph_.nodes[head_.nodes[i]];
        parts[i].push_back(add_chunk(node, head_.rows * chunk / head_.chunks, head_.rows * (chunk + 1) / head_.chunks));
        values_[node.results[0]] = parts[i].back();
      }
    }
    for (size_t i = 0; i < parts.size(); ++i) {
      const Node& node = graph_.nodes[head_.nodes[i]];
      if (head_.is_inside[node.results[0]] || sums_rows(node, head_.is_inside)) continue;
      const Builder::Scope scope(builder_, node.origin);
      values_[node.results[0]] = concat(parts[i], 0);
    }
  }

  const Graph& graph_;
  const Head& head_;
  Builder builder_;
  Values values_;
};

}  // namespace

Graph chunk_logits(const Graph& graph, int64_t chunk_bytes) {
  for (const Node& node : graph.nodes) {
    const bool reads_logits = node.is(op::kCrossEntropy) || node.is(op::kCrossEntropyGrad);
    const std::optional<Head> head = reads_logits ? find_head(graph, node, chunk_bytes) : std::nullopt;
    if (head) return chunk_logits(Chunker(graph, *head).run(), chunk_bytes);
  }
  return graph;
}

}  // namespace gradloom
