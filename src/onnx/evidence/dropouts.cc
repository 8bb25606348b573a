// Exporters spell channel dropout and stochastic depth as random numbers and arithmetic, which nothing can switch off.
// However that is spelled, it has a mask that is 1 with some chance, and a factor that makes up for the zeros. A
// Dropout of a tensor that is filled with the chance gives such a mask in training, and otherwise cancels that factor.
#include <cmath>

#include "onnx/edit/uses.h"
#include "onnx/evidence/exporter.h"
#include "onnx/evidence/hints.h"
#include "onnx/evidence/record.h"
#include "onnx/evidence/restore.h"

namespace gradloom::onnx {
namespace {

constexpr int64_t kOpsetWithExpand = 8;
constexpr int64_t kOpsetWithRatioInput = 12;
// The most nodes that are followed in the formula of a mask or of a number.
constexpr int kMostSteps = 6;

struct Number {
  double value;
  DType dtype;
};

struct Mask {
  const NodeDef* node;  // that gives it as floats, or that is a Where and applies it
  const NodeDef* draw;
  Number chance;     // that an element is kept
  std::string data;  // that the Where keeps
  bool is_rescaled = false;
};

class MaskFinder {
 public:
  explicit MaskFinder(const Model& model) : graph_(model.graph), producers_(graph_), uses_(model) {}

  std::vector<Mask> find() const {
    std::vector<Mask> masks;
    for (const NodeDef& node : graph_.nodes) {
      std::optional<Mask> mask = node.outputs.size() == 1 ? mask_of(node) : std::nullopt;
      if (!mask || mask->chance.value <= 0 || mask->chance.value > 1) continue;
      const Use result = {&graph_, &node, 0};
      // A mask that goes elsewhere, as into a loss for the masked positions, is no dropout.
      const auto multiplies = [](const Use& use) { return use.is({"Mul"}) || (use.is({"Div"}) && use.input == 0); };
      if (mask->data.empty() && !std::ranges::all_of(uses_.after(result), multiplies)) continue;
      mask->is_rescaled = mask->chance.value == 1 || rescales(producers_.of(mask->data), mask->chance.value, 2) ||
                          is_rescaled_after(result, mask->chance.value, 3);
      masks.push_back(*mask);
    }
    return masks;
  }

 private:
  // The one value that a tensor is filled with, if that is known.
  std::optional<Number> number(const std::string& name, int steps = kMostSteps) const {
    if (const std::optional<Tensor> value = producers_.known_value(name)) {
      return is_uniform(*value) ? std::optional(Number{element_of(*value, 0), value->dtype()}) : std::nullopt;
    }
    const NodeDef* node = producers_.of(name);
    if (node == nullptr || steps == 0) return std::nullopt;
    if (node->is("Constant") && node->attributes.contains("value_float")) {
      return Number{attribute_or(*node, "value_float", 0.0), DType::kF32};
    }
    if (node->is("ConstantOfShape")) {
      const Tensor value = attribute_or(*node, "value", zeros({DType::kF32, {1}}));
      return value.size() == 1 ? std::optional(Number{element_of(value, 0), value.dtype()}) : std::nullopt;
    }
    std::optional<Number> first = number(input_of(*node, 0), steps - 1);
    if (!first || Use{&graph_, node}.only_moves()) return first;
    const std::optional<Number> second = number(input_of(*node, 1), steps - 1);
    if (!second || !is_any(*node, {"Add", "Sub", "Mul", "Div"})) return std::nullopt;
    first->value = node->is("Add")   ? first->value + second->value
                   : node->is("Sub") ? first->value - second->value
                   : node->is("Mul") ? first->value * second->value
                                     : first->value / second->value;
    return first;
  }

  // The node that computes a tensor, looking past these operators.
  const NodeDef* before(const std::string& name, std::initializer_list<std::string_view> skipped) const {
    const NodeDef* node = producers_.of(name);
    while (is_any(node, skipped)) node = producers_.of(input_of(*node, 0));
    return node;
  }

  const NodeDef* unit_draw(const std::string& name) const {
    const NodeDef* draw = before(name, {"Cast", "CastLike", "Identity"});
    const bool is_unit = is_any(draw, {"RandomUniform", "RandomUniformLike"}) && attribute_or(*draw, "low", 0.0) == 0 &&
                         attribute_or(*draw, "high", 1.0) == 1;
    return is_unit ? draw : nullptr;
  }

  // If a node combines uniform numbers with a known one, the draw, with that number as the chance.
  std::optional<Mask> draw_and_number(const NodeDef& node, size_t draw_input) const {
    const NodeDef* draw = unit_draw(input_of(node, draw_input));
    const std::optional<Number> other = number(input_of(node, 1 - draw_input));
    return draw != nullptr && other ? std::optional(Mask{&node, draw, *other}) : std::nullopt;
  }

  // If a tensor of bools is drawn at random, the draw and the chance of true.
  std::optional<Mask> coin_of(const std::string& name, int steps = kMostSteps) const {
    const NodeDef* node = producers_.of(name);
    if (node == nullptr || steps == 0) return std::nullopt;
    const bool is_less = is_any(*node, {"Less", "LessOrEqual"});
    std::optional<Mask> coin;
    bool is_opposite = node->is("Not");
    if (is_opposite) coin = coin_of(input_of(*node, 0), steps - 1);
    for (size_t input = 0; input < 2 && !coin && (is_less || is_any(*node, {"Greater", "GreaterOrEqual"})); ++input) {
      coin = draw_and_number(*node, input);
      is_opposite = is_less == (input == 1);
    }
    if (coin && is_opposite) coin->chance.value = 1 - coin->chance.value;
    return coin;
  }

  std::optional<Mask> mask_of(const NodeDef& node) const {
    std::optional<Mask> mask;
    if (is_any(node, {"Cast", "CastLike"}) && !Use{&graph_, &node}.is_setting()) mask = coin_of(input_of(node, 0));
    const NodeDef* sum = node.is("Floor") ? producers_.of(input_of(node, 0)) : nullptr;
    if (is_any(sum, {"Add"})) mask = draw_and_number(*sum, unit_draw(input_of(*sum, 0)) != nullptr ? 0 : 1);
    if (const std::optional<Number> chance = node.is("Bernoulli") ? number(input_of(node, 0)) : std::nullopt) {
      mask = Mask{&node, &node, *chance};
    }
    for (size_t zero = 1; node.is("Where") && zero <= 2 && !mask; ++zero) {
      const std::optional<Number> filling = number(input_of(node, zero));
      if (!filling || filling->value != 0) continue;
      const std::optional<Use> condition = uses_.origin({&graph_, &node, 0});
      mask = condition ? coin_of(condition->node->outputs[0]) : std::nullopt;
      // The condition may only have been repeated since, so that broadcasting gives the same.
      if (!mask || before(input_of(node, 0), {"Expand", "Identity", "Cast"}) != condition->node) return std::nullopt;
      mask->chance = {zero == 2 ? mask->chance.value : 1 - mask->chance.value, filling->dtype};
      mask->data = input_of(node, 3 - zero);
    }
    if (mask) mask->node = &node;
    return mask && is_float(mask->chance.dtype) ? mask : std::nullopt;
  }

  // Whether a node, or a product that it reads, divides by the chance.
  bool rescales(const NodeDef* node, double chance, int steps) const {
    if (steps == 0 || !is_any(node, {"Mul", "Div", "Cast"})) return false;
    for (size_t input = 0; input < 2; ++input) {
      const std::optional<Number> other = number(input_of(*node, input));
      const double factor = !other ? 0 : node->is("Mul") ? other->value : input == 1 ? 1 / other->value : 0;
      if (std::abs(factor * chance - 1) < 5e-3) return true;  // to the precision of 16-bit floats
      if (!other && rescales(producers_.of(input_of(*node, input)), chance, steps - 1)) return true;
    }
    return false;
  }

  bool is_rescaled_after(const Use& use, double chance, int steps) const {
    return steps > 0 && std::ranges::any_of(uses_.after(use), [&](const Use& next) {
             return next.is({"Mul", "Div"}) &&
                    (rescales(next.node, chance, 2) || is_rescaled_after(next, chance, steps - 1));
           });
  }

  const GraphDef& graph_;
  Producers producers_;
  Uses uses_;
};

// The nodes that take the place of the one that gives or applies a mask.
std::vector<NodeDef> as_dropout(const Mask& mask, Model& model, FreshNames& fresh) {
  const std::string& result = mask.node->outputs[0];
  Patch patch = {model, fresh, result, {{kReplacesKey, result}}};
  const auto& [chance, dtype] = mask.chance;
  const Ints lengths = attribute_or(*mask.draw, "shape", Ints());
  const std::string shape = mask.draw->is("RandomUniform") ? patch.add_initializer("_shape", int_list(lengths))
                                                           : patch.add("Shape", {input_of(*mask.draw, 0)});
  // Without a factor, all is kept as it is outside training, and the Dropout's own factor is undone in training.
  const std::string filling = patch.add(
      "Expand", {patch.add_initializer("_chance", filled({dtype, {}}, mask.is_rescaled ? chance : 1)), shape});
  std::string dropped =
      model.opset() < kOpsetWithRatioInput
          ? patch.add("Dropout", {filling}, {{"ratio", 1 - chance}})
          : patch.add("Dropout", {filling, patch.add_initializer("_ratio", filled({DType::kF32, {}}, 1 - chance)),
                                  patch.add_initializer("_training", filled({DType::kBool, {}}, 1))});
  if (!mask.is_rescaled) dropped = patch.add("Sign", {dropped});

  const NodeDef& old = *mask.node;
  if (old.is("Where")) {
    patch.add("Mul", {mask.data, dropped});
  } else if (old.is("CastLike")) {
    patch.add("CastLike", {dropped, input_of(old, 1)});
  } else {
    const auto drawn = attribute_or<int64_t>(*mask.draw, "dtype", code_of(dtype));
    patch.add("Cast", {dropped}, {{"to", attribute_or<int64_t>(old, "to", old.is("Floor") ? code_of(dtype) : drawn)}});
  }
  patch.nodes.back().outputs = old.outputs;
  return patch.nodes;
}

// These draw only in training too, but no mask takes their place in inference.
void ask_about_lasting_draws(const Model& model, Inquiry& inquiry, LayerMode mode) {
  const Uses uses(model);
  Names open;
  for (const NodeDef& node : model.graph.nodes) {
    if (!node.is("RandomUniformLike") || node.outputs.empty()) continue;
    const bool is_alpha = std::ranges::any_of(
        node.metadata, [](const auto& entry) { return has_part(entry.second, {"AlphaDropout", "alpha_dropout"}); });
    const bool is_slope = std::ranges::any_of(uses.after({&model.graph, &node}),
                                              [](const Use& use) { return use.is({"PRelu"}) && use.input == 1; });
    const std::optional<bool> option = mode == LayerMode::kAsExported ? std::optional(false) : std::nullopt;
    if ((is_alpha || is_slope) && !inquiry.settle({"dropout", node.outputs[0]}, Evidence<bool>(), option))
      open.push_back(node.outputs[0]);
  }
  if (open.empty()) return;
  inquiry.ask(
      {strf("May {} stay random in evaluation and in the trained file? AlphaDropout and RReLU draw only in training, "
            "but the file has no way to stop them; gradloom.export writes one that has.",
            list_names(open)),
       open,
       {"--dropout as-exported"}});
}

}  // namespace

void restore_dropouts(Model& model, Inquiry& inquiry, LayerMode mode) {
  const auto draws = [](const NodeDef& node) {
    return is_any(node, {"RandomUniform", "RandomUniformLike", "Bernoulli"});
  };
  GraphDef& graph = model.graph;
  if (std::ranges::none_of(graph.nodes, draws) || model.opset() < kOpsetWithExpand) return;
  if (Record(model).is_whole) return;  // it has a Dropout for each mask that inference lacks
  ask_about_lasting_draws(model, inquiry, mode);
  FreshNames fresh(model);
  std::map<const NodeDef*, std::vector<NodeDef>> replacements;
  Names restored;
  Names open;
  for (const Mask& mask : MaskFinder(model).find()) {
    Evidence<bool> evidence;
    evidence.add(mask.is_rescaled ? Strength::kProof : Strength::kSuggestion, true, "a random mask");
    const std::optional<bool> option =
        mask.is_rescaled || mode == LayerMode::kAuto ? std::nullopt : std::optional(mode != LayerMode::kAsExported);
    const std::optional<Fact<bool>> fact = inquiry.settle({"dropout", mask.node->outputs[0]}, evidence, option);
    if (!fact) open.push_back(mask.node->outputs[0]);
    if (!fact || !fact->value) continue;
    replacements[mask.node] = as_dropout(mask, model, fresh);
    restored.push_back(mask.node->outputs[0]);
  }
  if (!open.empty()) {
    inquiry.ask({strf("Is the random mask {} dropout, which is off outside training, or noise that the model always "
                      "draws? Nothing makes up for what it removes, as dropout would.",
                      list_names(open)),
                 open,
                 {"--dropout on", "--dropout as-exported"}});
  }
  if (restored.empty()) return;
  inquiry.notify("random masks count as Dropout nodes: " + list_names(restored, 1));

  const std::set<std::string> needed_before = needed_names(graph, names_of(graph.outputs));
  std::vector<NodeDef> nodes;
  for (const NodeDef& node : graph.nodes) {
    nodes = chain(std::move(nodes), replacements.contains(&node) ? replacements.at(&node) : std::vector{node});
  }
  graph.nodes = std::move(nodes);
  // The draws go, with what only they needed. A node that the file had no use for stays, with all that it reads.
  Names kept = names_of(graph.outputs);
  for (const NodeDef& node : graph.nodes) {
    if (!node.defines_any(needed_before)) kept = chain(std::move(kept), node.outputs);
  }
  const std::set<std::string> needed = needed_names(graph, kept);
  std::erase_if(graph.nodes, [&](const NodeDef& node) { return !node.outputs.empty() && !node.defines_any(needed); });
}

}  // namespace gradloom::onnx
