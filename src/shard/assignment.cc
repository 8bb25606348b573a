#include "shard/assignment.h"

#include "ir/rewrite.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

bool is_addition(const Node& node) { return node.is(elementwise_op(ScalarOp::kAdd)) || node.is(op::kScatterAdd); }

Layout shifted(Layout layout, int64_t axes) {
  if (layout.is_split()) layout.axis += axes;
  return layout;
}

Graph without_batch_norm(const Graph& graph) {
  bool has_changed = false;
  Graph result = rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    const bool spans_rows = node.is(op::kBatchNorm) || node.is(op::kBatchNormGrad) || node.is(op::kMoments);
    has_changed = has_changed || spans_rows;
    return spans_rows ? node.op->decompose(operands, node.attributes) : builder.copy(node, operands);
  });
  return has_changed ? without_batch_norm(result) : std::move(result);
}

Value own_copy(Value x) {
  if (!x.is(op::kBroadcast) && !x.is(op::kIota)) return x;
  return x.builder().copy(*x.producer(), x.is(op::kIota) ? Values() : Values{own_copy(x.operand(0))})[0];
}

}  // namespace

Graph prepare_for_splitting(const Graph& graph) {
  return rewrite(without_batch_norm(graph), [](Builder& builder, const Node& node, Values operands) {
    std::ranges::transform(operands, operands.begin(), own_copy);
    return builder.copy(node, operands);
  });
}

Assignment::Assignment(const Graph& graph)
    : graph_(graph),
      uses_(graph.values.size()),
      layouts_(graph.values.size()),
      is_open_(graph.values.size()),
      signatures_(graph.nodes.size()) {
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const ValueIds& operands = graph.nodes[index].operands;
    for (size_t slot = 0; slot < operands.size(); ++slot) uses_[operands[slot]].push_back({index, slot});
  }
}

// Partial sums go last, and only as far as no split has come.
Assignment::Reach Assignment::spread(ValueId value, const Layout& layout) {
  Reach reach;
  Offers offers = {{value, layout}};
  ValueIds sums;
  for (; !offers.empty(); offers.pop_front()) {
    const auto [next, offered] = offers.front();
    offered.is_split() ? offer_split(next, offered, offers, reach) : sums.push_back(next);
  }
  for (const ValueId sum : sums) offers.emplace_back(sum, Layout::partial());
  for (; !offers.empty(); offers.pop_front()) {
    if (layouts_[offers.front().first].is_partial()) offer_partial(offers.front().first, offers, reach);
  }
  return reach;
}

void Assignment::undo(const Reach& reach) {
  for (const ValueId input : reach.inputs) {
    layouts_[input] = {};
    is_open_[input] = true;
  }
  for (const int index : reach.nodes) {
    signatures_[index].clear();
    for (const ValueId result : graph_.nodes[index].results) layouts_[result] = {};
  }
}

void Assignment::offer_split(ValueId value, const Layout& split, Offers& offers, Reach& reach) {
  const auto try_slot = [&](int index, size_t slot) {
    const Node& node = graph_.nodes[index];
    if (!signatures_[index].empty()) return;
    assign(index, node.is(op::kScan) ? scan_signature(index, slot, split) : split_signature(graph_, node, slot, split),
           offers, reach);
  };
  if (is_open_[value] && !is_against_input(value, split)) {
    is_open_[value] = false;
    layouts_[value] = split;
    reach.inputs.push_back(value);
  }
  const Node* producer = graph_.producer(value);
  // What is stored in another layout says nothing about its other readers.
  if (producer == nullptr ? layouts_[value] != split : producer->is(op::kConstant)) return;
  if (producer != nullptr)
    try_slot(graph_.values[value].producer, producer->operands.size() + value - producer->results[0]);
  for (const auto [index, slot] : uses_[value]) try_slot(index, slot);
}

void Assignment::offer_partial(ValueId value, Offers& offers, Reach& reach) {
  if (uses_[value].size() != 1 || !signatures_[uses_[value][0].node].empty()) return;
  const auto [index, slot] = uses_[value][0];
  const std::optional<Layouts> signature = partial_signature(graph_, graph_.nodes[index]);
  if (signature && (*signature)[slot].is_partial() &&
      is_worth_keeping_partial(graph_.nodes[index], *signature, value)) {
    assign(index, signature, offers, reach);
  }
}

// A whole term can join a partial sum, on one rank. That pays where more terms follow: in a chain of additions, in a
// sum that is kept as state, and for scalars, whose exchange is all latency.
bool Assignment::is_worth_keeping_partial(const Node& node, const Layouts& signature, ValueId value) const {
  const std::vector<Use>& next = uses_[node.results[0]];
  const bool is_chain =
      node.origin.role != Role::kOptimize && next.size() == 1 && is_addition(graph_.nodes[next[0].node]);
  if (is_addition(node) && (is_chain || graph_.producer(value) == nullptr || graph_.type(value).size() == 1))
    return true;
  for (size_t slot = 0; slot < node.operands.size(); ++slot) {
    if (signature[slot].is_partial() && !layouts_[node.operands[slot]].is_partial()) return false;
  }
  return true;
}

// State that is split is not to be gathered just to be divided in another way.
bool Assignment::is_against_input(ValueId value, const Layout& wanted) const {
  if (graph_.producer(value) != nullptr || wanted.is_whole()) return false;
  if (layouts_[value].is_split()) return wanted != layouts_[value];
  return wanted.is_split() && pins_.contains(value) && pins_.at(value) != wanted.axis;
}

void Assignment::assign(int index, const std::optional<Layouts>& signature, Offers& offers, Reach& reach) {
  if (!signature) return;
  const Node& node = graph_.nodes[index];
  const ValueIds slots = slots_of(node);
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    const Layout& own = (*signature)[slot];
    const Layout theirs = other_ != nullptr ? other_->of(index, slot) : Layout();
    if (own.is_split() && theirs.is_split() && own.axis == theirs.axis) return;
    if (is_against_input(slots[slot], own)) return;
  }
  signatures_[index] = *signature;
  reach.nodes.push_back(index);
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    if (slot >= node.operands.size()) layouts_[slots[slot]] = (*signature)[slot];
    if (!(*signature)[slot].is_whole()) offers.emplace_back(slots[slot], (*signature)[slot]);
  }
}

// A scan is split only if its region then needs no exchange, and along one axis of the mesh.
std::optional<Layouts> Assignment::scan_signature(int index, size_t slot, Layout split) {
  const Node& node = graph_.nodes[index];
  const Graph& region = *node.regions[0];
  const ScanLayout scan = ScanLayout::of(node.attributes);
  const ValueIds inner = chain(region.inputs, region.outputs);
  const auto stacks = [&](size_t at) -> int64_t {
    const auto position = static_cast<int64_t>(at);
    const int64_t inputs = std::ssize(region.inputs);
    return position < inputs ? position >= scan.carried && position < scan.carried + scan.scanned
                             : position - inputs >= scan.carried;
  };
  split = shifted(split, -stacks(slot));
  if (other_ != nullptr || split.axis < 0) return {};

  const auto body = std::make_shared<Assignment>(region);
  for (const ValueId input : region.inputs) body->open(input);
  body->spread(inner[slot], split);
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (int64_t i = 0; i < scan.carried; ++i) {
      const ValueId in = region.inputs[i];
      const ValueId out = region.outputs[i];
      const Node* last = region.producer(out);
      const bool is_running_sum = last != nullptr && is_addition(*last) && body->uses(in).size() == 1 &&
                                  std::ranges::count(last->operands, in) > 0 &&
                                  std::ranges::any_of(look_up(body->layouts_, slots_of(*last)), &Layout::is_partial);
      if (body->is_open(in) && is_running_sum) {
        body->is_open_[in] = false;
        body->fix(in, Layout::partial());
      }
      const auto [end, layout] = body->of(in).is_whole() ? std::pair(in, body->of(out)) : std::pair(out, body->of(in));
      const Reach reach = body->spread(layout.is_partial() ? in : end, layout);
      has_changed = has_changed || !reach.nodes.empty() || !reach.inputs.empty();
    }
  }
  if (body->needs_exchange()) return {};
  Layouts layouts;
  for (size_t at = 0; at < inner.size(); ++at) layouts.push_back(shifted(body->of(inner[at]), stacks(at)));
  for (int64_t i = 0; i < scan.carried; ++i) {
    if (gradloom::needs_exchange(layouts[region.inputs.size() + i], layouts[i])) return {};
    layouts[region.inputs.size() + i] = layouts[i];
  }
  bodies_[index] = body;
  return layouts;
}

bool Assignment::needs_exchange() const {
  for (ValueId value = 0; value < std::ssize(uses_); ++value) {
    for (const auto [index, slot] : uses_[value]) {
      const Node& node = graph_.nodes[index];
      const bool splits_classes =
          (node.is(op::kCrossEntropy) || node.is(op::kCrossEntropyGrad)) && of(index, 0).axis == 1;
      if (splits_classes || gradloom::needs_exchange(of(value), of(index, slot))) return true;
    }
  }
  return false;
}

}  // namespace gradloom
