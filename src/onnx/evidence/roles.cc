#include "onnx/evidence/roles.h"

namespace gradloom::onnx {
namespace {

using enum Role::Kind;

// The spelled-out normalizations that exporters write are all shorter than this.
constexpr int kLongestSpread = 8;

bool is_product(const Use& use) {
  return use.is({"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "DeformConv", "MatMulInteger", "ConvInteger"}) ||
         use.node->op_type == "FusedMatMul" || use.is_packed_product();
}

bool is_norm(const Use& use) { return use.node->op_type.ends_with("Normalization"); }

// One of another domain is a fused or a custom layer.
bool takes_weights(const Use& use) {
  return is_product(use) || use.is({"LSTM", "GRU", "RNN", "CausalConvWithState"}) || !use.node->domain.empty();
}

bool is_vector(const Tensor& value) { return squeezed(value.shape()).size() <= 1; }

}  // namespace

Roles::Roles(const Model& model, const Uses& uses) : model_(model), uses_(uses) {
  const GraphDef& graph = model.graph;
  std::set<std::string> names;
  const auto is_named = [&](const std::string& name) { return names.contains(name); };
  for (const NodeDef& node : graph.nodes) {
    if (node.is("Shape") || (!is_layer({&graph, &node}) && std::ranges::none_of(node.inputs, is_named))) continue;
    after_layers_.insert(&node);
    names.insert(node.outputs.begin(), node.outputs.end());
    names.erase("");
  }
  names.clear();
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->is("Shape") || (!is_layer({&graph, &*node}) && !node->defines_any(names))) continue;
    before_layers_.insert(&*node);
    for (std::string& name : node->reads()) names.insert(std::move(name));
  }
}

// A subgraph may hold any number of layers.
bool Roles::is_layer(const Use& first) const {
  if (!first.node->subgraphs().empty()) return true;
  if (first.is({"Gather"})) {
    const std::string table = uses_.stored(first);
    return !table.empty() && uses_.varies(first.at(1)) && is_float(model_.graph.initializers.at(table).value.dtype());
  }
  const bool has_weight = !uses_.varies(first) || !uses_.varies(first.at(1));
  return (takes_weights(first) && has_weight) || (is_norm(first) && first.node->inputs.size() > 1);
}

// Whether the node computes another stored tensor, as weight normalization does.
bool Roles::is_derivation(const Use& use) const {
  for (Use other = use.at(0); other.input < std::ssize(use.node->inputs); ++other.input) {
    if (uses_.varies(other)) return false;
  }
  const bool takes_rows = use.is({"Gather"}) && uses_.stored(use.at(1)).empty() &&
                          !(uses_.origin(use.at(1)) && uses_.origin(use.at(1))->is({"Constant"}));
  return !takes_rows && !use.is_setting() && !is_norm(use) && !use.is({"Floor", "Round", "Ceil", "Sign"}) &&
         use.node->subgraphs().empty() && !uses_.readers(use).empty();
}

Role Roles::of(const std::string& name, const UseList& readers) const {
  const Tensor& value = model_.graph.initializers.at(name).value;
  Role role;
  UseList pending = uses_.follow(readers);
  std::set<const NodeDef*> derivations;
  for (size_t i = 0; i < pending.size(); ++i) {
    const Use use = pending[i];
    if (is_derivation(use)) {
      if (derivations.insert(use.node).second) pending = chain(std::move(pending), uses_.after(use));
      continue;
    }
    Role found = of_use(use, value);
    // A number that goes into a layer's weight, such as a gain, is not that weight.
    if (found.is_layers() && value.size() == 1 && uses_.stored(use) != name && !derivations.empty()) {
      found = {kOperand, "a number in the formula of a weight"};
    }
    const bool is_nested = use.graph != &model_.graph;
    found.follows_layer = is_nested || after_layers_.contains(use.node);
    found.precedes_layer = is_nested || before_layers_.contains(use.node);
    if (found.kind > role.kind) role = found;
  }
  return role;
}

Role Roles::of_use(const Use& use, const Tensor& value) const {
  const std::string& op = use.node->op_type;
  if (use.is_statistic()) return {kStatistic, "a running statistic"};
  if (use.is_setting() || use.is({"Floor", "Round", "Ceil", "Sign"})) {
    return {use.is({"Pow", "Clip", "GridSample"}) ? kAdjustable : kSetting, "a setting of " + op};
  }
  const auto rounds = [](const Use& next) { return next.is({"Floor", "Round", "Ceil"}); };
  if (const UseList next = uses_.after(use); use.is({"Div"}) && !next.empty() && std::ranges::all_of(next, rounds)) {
    return {kSetting, "rounded before it is used"};
  }
  if (use.only_moves()) return {kSetting, "an output that nothing computes with"};
  if ((use.is({"LSTM", "GRU", "RNN"}) && (use.input == 5 || use.input == 6)) || use.is({"Loop", "Scan"})) {
    return {kFiller, "the first state of " + op};
  }
  // The frequencies of rotary positions meet those in an outer product.
  if (takes_weights(use) && !(is_vector(value) && uses_.leads_to(use, {"Sin", "Cos"}, 2))) {
    const bool is_bias = use.is({"Conv", "ConvTranspose", "Gemm"}) ? use.input == 2
                         : use.is({"LSTM", "GRU", "RNN"})          ? use.input >= 3
                         : use.is_packed_product()                 ? use.input == 5
                                                                   : !is_product(use) && is_vector(value);
    return is_bias ? Role{kLayerVector, "a bias of " + op} : Role{kLayerWeight, "a weight of " + op};
  }
  if (use.is({"Gather"}) && value.shape().size() > 1) return {kLayerWeight, "a table of embeddings"};
  if (is_norm(use) && use.input > 0) {
    return {.kind = kLayerVector, .description = "a scale or a shift of " + op, .is_norm_input = true};
  }
  if (use.is({"PRelu"}) && use.input == 1) return {kLayerVector, "the slope of PRelu"};
  if (use.is({"Add", "Sub", "Sum"})) return of_addend(use, value);
  if (use.is({"Mul"})) return of_factor(use, value);
  if (use.is({"Div"}) && use.input == 1) return {kStandardizer, "a divisor"};
  if (use.is({"Concat"})) return {kAddend, "joined to the data"};
  if (use.is({"Where"}) || (op.starts_with("Scatter") && use.input == 0)) return {kFiller, "a filling of " + op};
  return {kOperand, "an operand of " + op};
}

Role Roles::of_addend(const Use& use, const Tensor& value) const {
  const Use data = use.other();
  if (const std::optional<Use> product = product_behind(data); product && fits_as_bias(*product, value)) {
    if (!use.is({"Sub"})) return {kLayerVector, "the bias of " + product->node->op_type};
  }
  if (value.size() > 1 && is_scaled_norm(data, 2)) return {kLayerVector, "the shift of a normalization"};
  if (use.is({"Sub"})) return {use.input == 1 ? kStandardizer : kOperand, "an operand of Sub"};
  if (is_vector(value) && data_beside_stored(uses_.origin(data), "Mul")) return {kAffine, "a shift after a scale"};
  if (is_uniform(value) && uses_.leads_to(use, {"Softmax"}, 1)) return {kFiller, "added to scores"};
  return {kAddend, "added to the data"};
}

Role Roles::of_factor(const Use& use, const Tensor& value) const {
  if (value.size() == 1) return {kOperand, "a factor"};
  if (is_normalized(use.other())) return {kLayerVector, "the scale of a normalization"};
  const UseList next = uses_.after(use);
  if (!is_vector(value) || next.size() != 1 || !next[0].is({"Add"})) return {kOperand, "a factor"};
  if (!uses_.varies(next[0].other())) return {kAffine, "a scale before a shift"};
  std::optional<Use> source = uses_.origin(use.other());
  if (source && source->is({"Dropout"})) source = uses_.origin(*source);
  if (const std::optional<Use> unbiased = data_beside_stored(source, "Add")) source = uses_.origin(*unbiased);
  return source && is_product(*source) ? Role{kBranchScale, "the scale of a residual branch"}
                                       : Role{kOperand, "a factor"};
}

// If the node is this operator, and just one of its two operands varies, then that operand.
std::optional<Use> Roles::data_beside_stored(const std::optional<Use>& node, std::string_view op) const {
  if (!node || !node->node->is(op) || uses_.varies(node->at(0)) == uses_.varies(node->at(1))) return std::nullopt;
  return node->at(uses_.varies(node->at(0)) ? 0 : 1);
}

// The product with a weight that an operand comes from, as the use of that weight.
std::optional<Use> Roles::product_behind(const Use& operand) const {
  const std::optional<Use> source = uses_.origin(operand);
  if (!source) return std::nullopt;
  if (is_product(*source))
    return is_layer(*source) ? std::optional(source->at(uses_.varies(*source) ? 1 : 0)) : std::nullopt;
  // A recurrent cell adds two products before its bias, and a quantized product is scaled before it.
  for (const Use& part : {source->at(0), source->at(1)}) {
    const std::optional<Use> inner = source->is({"Add", "Mul"}) ? uses_.origin(part) : std::nullopt;
    if (!inner || !is_product(*inner) || !is_layer(*inner)) continue;
    const std::optional<Use> beside = uses_.origin(part.other());
    const bool is_cell = source->is({"Add"}) && beside && is_product(*beside);
    if (is_cell || inner->is({"MatMulInteger", "ConvInteger"})) return inner->at(1);
  }
  return std::nullopt;
}

bool Roles::fits_as_bias(const Use& product, const Tensor& value) const {
  if (product.is({"Einsum"})) return value.size() > 1;
  const bool has_bias = product.is({"Conv", "ConvTranspose", "Gemm"}) && !input_of(*product.node, 2).empty();
  if (has_bias || !is_vector(value) || value.shape().empty()) return false;
  if (product.is_packed_product()) return value.size() == attribute_or<int64_t>(*product.node, "N", 0);
  const std::string weight = uses_.stored(product);
  if (weight.empty()) return value.size() > 1;
  const Shape& shape = model_.graph.initializers.at(weight).value.shape();
  if (shape.size() < 2) return value.size() == 1;
  if (product.is({"Conv", "ConvInteger"})) return value.size() > 1 || shape[0] == 1;
  return value.size() > 1 || (product.is({"ConvTranspose"}) ? shape[1] == 1 : contains(shape, 1));
}

std::string Roles::weight_before(const Use& use) const {
  if (takes_weights(use)) return uses_.stored(use.at(1));
  const std::optional<Use> product = use.is({"Add"}) ? product_behind(use.other()) : std::nullopt;
  return product ? uses_.stored(*product) : "";
}

// Whether a node gives the root of a reduction of the data, or the reciprocal of that.
bool Roles::is_spread(std::optional<Use> source) const {
  bool has_root = false;
  for (int step = 0; source && step < kLongestSpread; ++step) {
    if (source->is({"ReduceL2"})) return true;
    if (source->is({"ReduceMean", "ReduceSum", "ReduceSumSquare", "GlobalAveragePool"})) return has_root;
    if (!source->is({"Sqrt", "Pow", "Reciprocal", "Add", "Sub", "Mul", "Div", "Clip", "Max", "Relu"})) return false;
    if (!has_root && uses_.varies(source->at(0)) && uses_.varies(source->at(1))) return false;
    has_root |= source->is({"Sqrt", "Pow"});
    source = uses_.origin(source->at(uses_.varies(*source) ? 0 : 1));
  }
  return false;
}

// Flax and Keras multiply the scale into the reciprocal spread, and not into the normalized data.
bool Roles::is_normalized(const Use& operand) const {
  const std::optional<Use> source = uses_.origin(operand);
  if (!source) return false;
  if (is_norm(*source)) {
    const std::string scale = uses_.stored(source->at(1));
    return !source->is({"BatchNormalization"}) &&
           (scale.empty() ||
            (source->is({"InstanceNormalization"}) && is_uniform(model_.graph.initializers.at(scale).value)));
  }
  if (source->is({"Mul", "Div"}) && uses_.varies(source->at(0)) && uses_.varies(source->at(1))) {
    return is_spread(uses_.origin(source->at(1))) || is_spread(uses_.origin(source->at(0)));
  }
  return source->is({"Reciprocal", "Pow", "Div"}) && is_spread(source);
}

bool Roles::is_scaled_norm(const Use& operand, int steps) const {
  const std::optional<Use> source = uses_.origin(operand);
  if (const std::optional<Use> data = data_beside_stored(source, "Mul")) return is_normalized(*data);
  return steps > 0 && source && source->is({"Mul", "Neg"}) &&
         (is_scaled_norm(source->at(0), steps - 1) || is_scaled_norm(source->at(1), steps - 1));
}

}  // namespace gradloom::onnx
