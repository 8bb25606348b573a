// Computes only what is read. A slice or a gather moves up through all that treats its positions alone, so that a
// classifier's last layer works on its class token only. It runs before autodiff, so the backward pass shrinks too.
#include <map>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/cut.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

// Who reads a value: nothing yet, one slice or gather by way of nodes that keep its positions apart, or anything else.
struct Reading {
  static constexpr int kNothing = -1;
  static constexpr int kAnything = -2;

  int picker = kNothing;  // the node
  Cut cut;

  bool operator==(const Reading&) const = default;
};

// The axis along which a slice or a gather leaves positions out. Of several, it is the first.
std::optional<int64_t> picked_axis(const Graph& graph, const Node& node) {
  if (!node.is(op::kSlice) && !node.is(op::kGather)) return {};
  const Type& whole = graph.type(node.operands[0]);
  const Type& part = graph.type(node.results[0]);
  if (part.size() == 0 || part.size() >= whole.size()) return {};
  if (node.is(op::kGather)) return node.attributes[attr::kAxis];
  return std::ranges::mismatch(whole.shape, part.shape).in1 - whole.shape.begin();
}

class SlicePusher {
 public:
  explicit SlicePusher(const Graph& graph) : graph_(graph), readings_(graph.values.size()) {
    for (const ValueId output : graph.outputs) read(output, {Reading::kAnything});
    for (int index = static_cast<int>(graph.nodes.size()); index-- > 0;) pass_readings_up(index);
    // Without a product among them, the pads in the backward pass could cost more than is saved.
    const auto is_costly = [&](const Shrunk& shrunk) {
      return sums_products(graph.nodes[shrunk.node]) || graph.nodes[shrunk.node].is(op::kAttention);
    };
    std::erase_if(shrunk_, [&](const auto& entry) { return std::ranges::none_of(entry.second, is_costly); });
  }

  Graph run() const {
    if (shrunk_.empty()) return graph_;
    Values values(graph_.values.size());
    int index = 0;
    // The whole nodes are made too, and then dropped, as nothing reads them.
    return rewrite(graph_, [&](Builder& builder, const Node& node, const Values& operands) {
      assign(values, node.operands, operands);
      const auto shrunk = shrunk_.find(index++);
      return shrunk == shrunk_.end() ? builder.copy(node, operands) : add_shrunk(node, shrunk->second, values);
    });
  }

 private:
  struct Shrunk {
    int node;
    Cuts cuts;
  };

  void read(ValueId value, const Reading& reading) {
    Reading& known = readings_[value];
    known = known.picker == Reading::kNothing || known == reading ? reading : Reading{Reading::kAnything};
  }

  bool is_batched(const Node& node) const { return node.is(op::kMatmul) && graph_.type(node.results[0]).rank() > 2; }

  void pass_readings_up(int index) {
    const Node& node = graph_.nodes[index];
    const auto [picker, cut] = readings_[node.results[0]];
    // A gather still checks all its indices.
    const bool may_shrink = picker >= 0 && node.results.size() == 1 && !node.operands.empty() && !node.is(op::kGather);
    std::optional<Cuts> cuts =
        may_shrink ? follow_cut(slots_in(graph_, node), node.operands.size(), cut) : std::nullopt;
    // A part of a weight would have to be copied at every step, and unpacked if it is quantized.
    if (cuts && sums_products(node) && !(*cuts)[1].is_whole() && !is_batched(node)) cuts.reset();
    int reader = picker;
    if (cuts) {
      shrunk_[picker].push_back({index, *cuts});
    } else if (const std::optional<int64_t> axis = picked_axis(graph_, node)) {
      const Fold fold = Fold::of(graph_.type(node.operands[0]).shape, {*axis});
      cuts = {{fold.outer, fold.length}, {}};
      reader = index;
    }
    for (size_t i = 0; i < node.operands.size(); ++i) {
      read(node.operands[i],
           !cuts || (*cuts)[i].is_whole() ? Reading{Reading::kAnything} : Reading{reader, (*cuts)[i]});
    }
  }

  Values add_shrunk(const Node& picker, const std::vector<Shrunk>& nodes, const Values& values) const {
    const int64_t axis = picked_axis(graph_, picker).value();
    const Shape& result = graph_.type(picker.results[0]).shape;
    const bool gathers = picker.is(op::kGather);
    const int64_t count = gathers ? graph_.type(picker.operands[1]).size() : result[axis];
    const auto picked = [&](Value x, Cut cut) {
      const int64_t rest = x.size() / cut.outer / cut.length;
      const Value rows = reshape(x, {cut.outer, cut.length, rest});
      const Value part = gathers ? gather(rows, values[picker.operands[1]], 1)
                                 : slice(rows, {cut.outer, count, rest}, {0, picker.attributes[attr::kStarts][axis], 0},
                                         {1, picker.attributes[attr::kSteps][axis], 1});
      return reshape(part, with_length(x.shape(), cut, count).value());
    };

    std::map<ValueId, Value> parts;
    for (auto shrunk = nodes.rbegin(); shrunk != nodes.rend(); ++shrunk) {
      const Node& node = graph_.nodes[shrunk->node];
      Values operands = look_up(values, node.operands);
      const Builder::Scope scope(operands[0].builder(), node.origin);
      for (size_t i = 0; i < operands.size(); ++i) {
        if (shrunk->cuts[i].is_whole()) continue;
        operands[i] = parts.contains(node.operands[i]) ? parts[node.operands[i]] : picked(operands[i], shrunk->cuts[i]);
      }
      const Shape shape = with_length(graph_.type(node.results[0]).shape, shrunk->cuts.back(), count).value();
      parts[node.results[0]] = copy_with_shape(node, operands, shape)[0];
    }
    const Value part = parts.at(picker.operands[0]);
    if (gathers) return {reshape(part, result)};
    Ints starts = picker.attributes[attr::kStarts];
    Ints steps = picker.attributes[attr::kSteps];
    starts[axis] = 0;
    steps[axis] = 1;
    return {slice(part, result, starts, steps)};
  }

  const Graph& graph_;
  std::vector<Reading> readings_;              // by value
  std::map<int, std::vector<Shrunk>> shrunk_;  // for each picker, the nodes that only it reads, from the last
};

}  // namespace

Graph push_slices(const Graph& graph) { return SlicePusher(graph).run(); }

}  // namespace gradloom
