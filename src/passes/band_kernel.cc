#include "passes/band_kernel.h"

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "ops/storage.h"
#include "passes/cut.h"

namespace gradloom {
namespace {

Shape band_shape(const Shape& whole, int64_t bands) { return with_length(whole, {1, bands}, 1).value(); }

// For each value of a fused kernel's region, whether it is cut. All that its arithmetic makes must be.
std::optional<Flags> cut_values(const Graph& region, int64_t bands) {
  std::vector<std::optional<bool>> is_cut(region.values.size());
  for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
    const ValueIds slots = chain(node->operands, node->results);
    const bool stays_whole = is_view(*node) && is_cut[node->results[0]] == false;
    // Conversions lie around the core of a kernel with 16-bit storage, and go as its operands and results do.
    const bool is_edge = node->is(elementwise_op(ScalarOp::kConvert)) && is_cut[node->results[0]] == false;
    const std::optional<Flags> found = stays_whole || is_edge ? Flags(slots.size()) : cut_slots(region, *node, bands);
    if (!found) return {};
    for (size_t i = 0; i < slots.size(); ++i) {
      if (is_cut[slots[i]].value_or((*found)[i]) != (*found)[i]) return {};
      is_cut[slots[i]] = (*found)[i];
    }
  }
  Flags flags;
  for (const std::optional<bool> flag : is_cut) flags.push_back(flag.value_or(false));
  return flags;
}

Region band_region(const Graph& region, const Values& operands, int64_t bands) {
  const Flags is_cut = cut_values(region, bands).value();
  Builder builder;
  const RewriteRule rule = [&](Builder& /*builder*/, const Node& node, const Values& inner) {
    const bool is_touched = any(look_up(is_cut, chain(node.operands, node.results)));
    return is_touched ? add_band(region, node, inner, bands) : builder.copy(node, inner);
  };
  return make_region(builder.finish(replay(builder, region, builder.inputs(types_of(operands)), rule)));
}

}  // namespace

std::optional<Flags> cut_slots(const Graph& graph, const Node& node, int64_t bands) {
  if (node.is(op::kFused)) {
    const Graph& region = *node.regions[0];
    const std::optional<Flags> is_cut = cut_values(region, bands);
    return is_cut ? std::optional(look_up(*is_cut, chain(region.inputs, region.outputs))) : std::nullopt;
  }
  if (node.operands.empty()) return {};
  const NodeSlots slots = slots_in(graph, node);
  if (node.is(op::kMoments)) {
    const bool has_rows = with_length(sublist(slots.shape(0), 0, slots.rank(0) - 1), {1, bands}, 1).has_value();
    return has_rows && slots.types[0].size() > 0 ? std::optional(Flags{true, false, false}) : std::nullopt;
  }
  for (const size_t slot : {slots.result, size_t{0}}) {
    const std::optional<Cuts> cuts = follow_cut(slots, slot, {1, bands});
    if (!cuts || std::ranges::any_of(*cuts, [](Cut cut) { return cut.outer > 1; })) continue;
    Flags is_cut;
    for (const Cut cut : *cuts) is_cut.push_back(!cut.is_whole());
    return is_cut;
  }
  return {};
}

std::optional<int64_t> most_bands(const Graph& graph, const Node& node) {
  Ints counts;
  for (const Type& type : graph.types(chain(node.operands, node.results))) {
    for (int64_t axes = 1; axes <= type.rank(); ++axes) counts.push_back(element_count(type.shape, 0, axes));
  }
  std::ranges::sort(counts, std::greater());
  counts.erase(std::ranges::unique(counts).begin(), counts.end());
  const auto found =
      std::ranges::find_if(counts, [&](int64_t count) { return count > 1 && cut_slots(graph, node, count); });
  return found != counts.end() ? std::optional(*found) : std::nullopt;
}

Values add_band(const Graph& graph, const Node& node, const Values& operands, int64_t bands) {
  if (node.is(op::kFused)) {
    return operands[0].builder().add_multiple(op::kFused, operands, {},
                                              {band_region(*node.regions[0], operands, bands)});
  }
  const Shape& whole = graph.type(node.results[0]).shape;
  const bool is_cut = cut_slots(graph, node, bands).value()[operands.size()];
  return copy_with_shape(node, operands, is_cut ? band_shape(whole, bands) : whole);
}

Shape BandLoop::shape_for(const Shape& whole, bool is_cut) const { return is_cut ? band_shape(whole, bands_) : whole; }

Value BandLoop::read(Value whole, bool is_cut) {
  Value& known = read_[{whole.id(), is_cut}];
  if (known) return known;
  const Value outside = is_cut ? reshape(whole, {bands_, whole.size() / bands_}) : whole;
  known = body_.input(is_cut ? row_type(outside.type()) : whole.type());
  (is_cut ? scanned_ : captured_).push_back({outside, known});
  return known;
}

BandLoop::Total BandLoop::summed(Value part) {
  const Value sum = body_.input(part.type());
  carried_.push_back({full(outer_, part.type(), 0), sum, sum + part});
  return [this, index = carried_.size() - 1] { return carried_[index].outside; };
}

BandLoop::Total BandLoop::stacked(Value part) {
  stacked_.push_back({.output = part});
  return [this, index = stacked_.size() - 1] { return stacked_[index].outside; };
}

BandLoop::Total BandLoop::total(const Node& node, const Values& parts, size_t result, bool is_cut) {
  if (is_cut) return stacked(parts[result]);
  if (!core_of(node).is(op::kMoments)) return summed(parts[result]);
  // The variance is that between the bands' means, and the mean of those within the bands.
  const Total within = result == 1 ? summed(parts[1]) : Total();
  return [this, within, means = stacked(parts[0])] {
    const Values between = outer_.add_multiple(op::kMoments, {means()});
    return within ? between[1] + within() / static_cast<double>(bands_) : between[0];
  };
}

void BandLoop::finish() {
  Values operands, outputs;
  ValueIds inputs;
  for (const Port& port : chain(carried_, scanned_, captured_)) {
    operands.push_back(port.outside);
    inputs.push_back(port.input.id());
  }
  for (const Port& port : chain(carried_, stacked_)) outputs.push_back(port.output);
  Graph body = body_.finish(outputs);
  body.inputs = inputs;  // in the scan's order
  const ScanLayout layout = {std::ssize(carried_), std::ssize(scanned_), bands_};
  const Values results = outer_.add_multiple(op::kScan, operands, layout.attributes().with(attr::kIndependent, true),
                                             {make_region(rewrite(body, nullptr))});
  for (size_t i = 0; i < results.size(); ++i) {
    (i < carried_.size() ? carried_[i] : stacked_[i - carried_.size()]).outside = results[i];
  }
}

}  // namespace gradloom
