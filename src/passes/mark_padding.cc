// Leaves out the rows that a padding mask provably keeps from every output. Which rows those are is known only when the
// step runs, so the shapes stay as they are, and the products are told.
//
// This runs before autodiff, and sets to zero the rows of each product that nothing needs. The gradient of that does
// the same to the factor of both backward products, and mask_products.cc then has all three leave those rows out.
#include <map>
#include <set>

#include "ir/rewrite.h"
#include "ops/masked_matmul.h"
#include "ops/ops.h"
#include "ops/quantized.h"
#include "passes/cut.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

// A row that is left out holds other numbers from then on. These stay finite on any, and so do their gradients, so the
// zeros that the row is multiplied by still give zeros.
bool stays_finite(const Graph& graph, const Node& node, const Flags& follows_product) {
  using enum ScalarOp;
  constexpr std::array kBounded = {kAdd, kSub, kMul,     kNeg, kAbs, kRelu,  kGelu,   kGeluTanh, kErf,      kTanh,
                                   kMax, kMin, kSigmoid, kNot, kAnd, kClamp, kSelect, kLess,     kLessEqual};
  if (node.is(op::kLayerNorm) || node.is(op::kRmsNorm)) return node.attributes[attr::kEpsilon] > 0;
  if (node.op->kind != OpKind::kElementwise) {
    return only_moves(node) || node.is(op::kMatmul) || node.is(op::kAttention) || node.is(op::kReduceSum);
  }
  if (node.op->scalar == kDiv) return !follows_product[node.operands[1]];
  if (node.op->scalar == kConvert) return is_float(graph.type(node.results[0]).dtype);
  return std::ranges::find(kBounded, node.op->scalar) != kBounded.end();
}

// A node that reads only some of the rows of an operand.
struct Reader {
  enum class Kind : std::uint8_t { kKeys, kBlind, kSlice, kGather, kLabels, kFactor };

  Kind kind;
  ValueId value;  // that says which: the mask, the slice's result, the indices, the labels or the other factor
  int node;

  // An attention mask serves every layer.
  std::pair<Kind, int> identity() const { return {kind, kind <= Kind::kBlind ? value : node}; }
  auto operator<=>(const Reader& other) const { return identity() <=> other.identity(); }
  bool operator==(const Reader& other) const { return identity() == other.identity(); }
};

// Which of a value's leading rows are needed: those that these readers read, or else all.
struct Need {
  std::set<Reader> readers;
  bool is_all = false;
  bool is_logits = false;  // no product lies between it and a cross-entropy
};

class PaddingMarker {
 public:
  explicit PaddingMarker(const Graph& graph)
      : graph_(graph), needs_(graph.values.size()), values_(graph.values.size()) {
    Flags seeds(graph.values.size());
    for (const ValueId input : graph.inputs) seeds[input] = true;
    follows_input_ = followers_of(graph, seeds);
    seeds.assign(seeds.size(), false);
    for (const Node& node : graph.nodes) seeds[node.results[0]] = sums_products(node);
    follows_product_ = followers_of(graph, seeds);
    for (const Node& node : graph.nodes) seeds[node.results[0]] = node.is(op::kDequantize);
    follows_dequantize_ = followers_of(graph, seeds);
    for (const Node& node : graph.nodes) {
      if (has_padding_mask(node)) rows_ = element_count(graph.type(node.operands[1]).shape, 0, 2);
    }
  }

  Graph run() {
    if (rows_ < 2) return graph_;
    for (const ValueId output : graph_.outputs) needs_[output].is_all = true;
    is_early_.resize(graph_.values.size());
    for (int index = static_cast<int>(graph_.nodes.size()); index-- > 0;) pass_needs_up(index);
    assign(values_, graph_.inputs, builder_.inputs_like(graph_));
    for (const bool is_early : {true, false}) {
      for (const Node& node : graph_.nodes) {
        if (any(look_up(is_early_, node.results)) == is_early) add(node);
      }
    }
    return builder_.finish(look_up(values_, graph_.outputs));
  }

 private:
  bool has_padding_mask(const Node& node) const {
    return node.is(op::kAttention) && node.operands.size() == 4 && follows_input_[node.operands[3]] &&
           !follows_product_[node.operands[3]];
  }

  // How many leading axes of a value make up the rows, if some do.
  std::optional<int64_t> row_axes(ValueId value) const {
    const Shape& shape = graph_.type(value).shape;
    for (int64_t axes = 1; axes <= std::ssize(shape); ++axes) {
      if (element_count(shape, 0, axes) == rows_) return axes;
    }
    return {};
  }

  // It must come from integers, since the gradient of a float would need the rows that it hides.
  bool is_row_mask(ValueId value) const {
    const Node* node = graph_.producer(value);
    while (node != nullptr && is_view(*node)) node = graph_.producer(node->operands[0]);
    return node != nullptr && node->is(elementwise_op(ScalarOp::kConvert)) &&
           !is_float(graph_.type(node->operands[0]).dtype) && graph_.type(node->operands[0]).size() == rows_;
  }

  // The node as a reader of this operand, if it reads only some rows even where all of its result is needed.
  std::optional<Reader> as_reader(int index, size_t operand) const {
    using enum Reader::Kind;
    const Node& node = graph_.nodes[index];
    const Shape& shape = graph_.type(node.operands[operand]).shape;
    const std::optional<int64_t> axes = row_axes(node.operands[operand]);
    if (!axes) return {};
    if (has_padding_mask(node) && (operand == 1 || operand == 2) && shape[0] * shape[1] == rows_)
      return Reader{kKeys, node.operands[3], index};
    if (node.is(op::kSlice) && !row_axes(node.results[0])) return Reader{kSlice, node.results[0], index};
    if (node.operands.size() != 2 || follows_product_[node.operands[1 - operand]]) return {};
    const ValueId other = node.operands[1 - operand];
    if (node.is(op::kGather) && operand == 0 && node.attributes[attr::kAxis] < *axes)
      return Reader{kGather, other, index};
    if (node.is(op::kCrossEntropy) && operand == 0 && *axes == 1) return Reader{kLabels, other, index};
    if (node.is(elementwise_op(ScalarOp::kMul)) && is_row_mask(other)) return Reader{kFactor, other, index};
    return {};
  }

  std::optional<Cuts> follow_rows(const Node& node) const {
    if (!follows_product_[node.results[0]] || !stays_finite(graph_, node, follows_product_)) return {};
    if (!node.is(op::kAttention)) return follow_cut(slots_in(graph_, node), node.operands.size(), {1, rows_});
    // A row is a sample and a query at once, so the keys are neither cut nor whole, and only the queries follow.
    const bool has_rows = element_count(graph_.type(node.operands[0]).shape, 0, 2) == rows_;
    return has_rows ? std::optional(Cuts{{1, rows_}, {}, {}, {}}) : std::nullopt;
  }

  void pass_needs_up(int index) {
    const Node& node = graph_.nodes[index];
    const Need& need = needs_[node.results[0]];
    const std::optional<Cuts> cuts = need.is_all ? std::nullopt : follow_rows(node);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      Need& own = needs_[node.operands[i]];
      if (any(look_up(is_early_, node.results))) is_early_[node.operands[i]] = true;
      if (cuts && (*cuts)[i] == Cut{1, rows_}) {
        own.readers.insert(need.readers.begin(), need.readers.end());
        own.is_logits = own.is_logits || (need.is_logits && !node.is(op::kMatmul));
      } else if (const std::optional<Reader> reader = as_reader(index, i)) {
        own.readers.insert(*reader);
        if (reader->kind == Reader::Kind::kKeys) blind_.insert({Reader::Kind::kBlind, reader->value, index});
        if (reader->kind != Reader::Kind::kSlice) is_early_[reader->value] = true;
        own.is_logits = own.is_logits || reader->kind == Reader::Kind::kLabels;
      } else {
        own.is_all = true;
      }
    }
  }

  // 1 where a query sees a key.
  static Value sightings(Value mask) { return convert(~(at_least_f32(mask) <= kHidingScore), DType::kF32); }

  Value rows_read(const Reader& reader) {
    const Node& node = graph_.nodes[reader.node];
    const Value says = values_[reader.value];
    const ValueId operand = node.operands[reader.kind <= Reader::Kind::kBlind ? 1 : 0];
    const Shape rows = sublist(graph_.type(operand).shape, 0, row_axes(operand).value());
    const auto filled = [&](const Shape& shape, double flag) { return full(builder_, {DType::kF32, shape}, flag); };
    const auto leading = [&](const Ints& all) { return sublist(all, 0, std::ssize(rows)); };
    const Shape positions = sublist(graph_.type(operand).shape, 0, std::min<int64_t>(2, graph_.type(operand).rank()));
    switch (reader.kind) {
      case Reader::Kind::kKeys: return broadcast_to(reduce_max(sightings(says), {1, 2}) > 0, positions);
      case Reader::Kind::kBlind:
        return broadcast_to(unsqueeze(reduce_min(reduce_max(sightings(says), {3}), {1, 2}) < 1, {1}), positions);
      case Reader::Kind::kSlice:
        return pad(filled(leading(node.attributes[attr::kShape]), 1), filled({}, 0), rows,
                   leading(node.attributes[attr::kStarts]), leading(node.attributes[attr::kSteps])) > 0;
      case Reader::Kind::kGather: {
        const int64_t axis = node.attributes[attr::kAxis];
        const Value picked = scatter(op::kScatter, filled({rows[axis]}, 0), says, filled(says.shape(), 1), 0);
        return broadcast_along(picked > 0, rows, axis);
      }
      case Reader::Kind::kLabels: {
        const Tensor ignored = from_ints({DType::kI64, {}}, {node.attributes[attr::kIgnoreIndex]});
        return ~equal(says, constant(builder_, ignored));
      }
      case Reader::Kind::kFactor: break;
    }
    return reduce_max(convert(~equal(reshape(says, {rows_, says.size() / rows_}), 0), DType::kF32), {1}) > 0;
  }

  Value needed_rows(const std::set<Reader>& readers) {
    Value& needed = needed_[readers];
    for (const Reader& reader : needed ? std::set<Reader>() : readers) {
      Value& read = read_[reader];
      if (!read) read = reshape(rows_read(reader), {rows_});
      needed = needed ? needed | read : read;
    }
    return needed;
  }

  void add(const Node& node) {
    Origin origin = node.origin;
    if (any(look_up(is_early_, node.results))) origin.role = Role::kForward;  // which may not read the loss's values
    const Builder::Scope scope(builder_, origin);
    assign(values_, node.results, builder_.copy(node, look_up(values_, node.operands)));
    const Need& need = needs_[node.results[0]];
    const Value y = values_[node.results[0]];
    if (!node.is(op::kMatmul) || node.attributes[attr::kTransposeA] || need.is_all || y.rank() != 2 ||
        y.dim(0) != rows_)
      return;
    // Logits are left for chunk-logits, and quantized weights have a kernel of their own.
    if (need.readers.empty() || need.is_logits || follows_dequantize_[node.operands[1]]) return;
    std::set<Reader> readers = need.readers;
    readers.insert(blind_.begin(), blind_.end());
    values_[node.results[0]] = keep_rows(y, needed_rows(readers));
  }

  const Graph& graph_;
  Flags follows_input_, follows_product_, follows_dequantize_;
  Flags is_early_;    // it says which rows are needed, so it must come before any product
  int64_t rows_ = 0;  // the positions in the batch
  std::vector<Need> needs_;
  // A query that sees no key may weigh them all, or give NaN, so no row of its sample is left out anywhere.
  std::set<Reader> blind_;
  Builder builder_;
  Values values_;
  std::map<Reader, Value> read_;
  std::map<std::set<Reader>, Value> needed_;
};

}  // namespace

Graph mark_padding(const Graph& graph) { return PaddingMarker(graph).run(); }

}  // namespace gradloom
