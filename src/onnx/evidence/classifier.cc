#include "onnx/evidence/classifier.h"

#include <limits>

#include "onnx/evidence/probability.h"
#include "onnx/format/editor.h"

namespace gradloom::onnx {
namespace {

bool keeps_values(const NodeDef& node) { return is_any(node, {"Identity", "Cast"}) || is_ml(node, "ZipMap"); }
bool moves_values(const NodeDef& node) {
  return is_any(node, {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"});
}
bool makes_sum_one(const NodeDef& node) {
  return is_ml(node, "Normalizer") && attribute_or<std::string>(node, "norm", "MAX") == "L1";
}

// The node that computes a tensor's values, whatever their type and shape have been since.
const NodeDef* origin_of(const GraphDef& graph, const std::string& name, std::vector<NodeDef>* moves = nullptr) {
  const NodeDef* node = producer_of(graph, name);
  for (; node != nullptr && (keeps_values(*node) || moves_values(*node));
       node = producer_of(graph, input_of(*node, 0))) {
    if (moves != nullptr && moves_values(*node)) moves->insert(moves->begin(), *node);
  }
  return node;
}

// The ArgMax whose result this node looks up in a list of labels, if it does that.
const NodeDef* looked_up_choice(const GraphDef& graph, const NodeDef& node) {
  const bool is_lookup = node.is("Gather") || is_ml(node, "ArrayFeatureExtractor");
  const NodeDef* choice = is_lookup ? origin_of(graph, input_of(node, 1)) : nullptr;
  return is_any(choice, {"ArgMax"}) && origin_of(graph, input_of(node, 0)) == nullptr ? choice : nullptr;
}

// If the loss reads a predicted label, makes it read what that was chosen from.
void skip_label(const GraphDef& graph, Loss& loss) {
  const NodeDef* node = origin_of(graph, loss.output);
  if (node == nullptr) return;
  if (const NodeDef* choice = looked_up_choice(graph, *node)) node = choice;
  if (node->is("ArgMax")) {
    loss.output = input_of(*node, 0);
    if (!loss.class_axis) loss.class_axis = attribute_or<int64_t>(*node, "axis", 0);
  } else if (is_ml(*node, "LinearClassifier") && node->outputs.size() == 2) {
    loss.output = node->outputs[1];
    for (const NodeDef& next : graph.nodes) {
      if (makes_sum_one(next) && input_of(next, 0) == node->outputs[1] && !next.outputs.empty()) {
        loss.output = next.outputs[0];
      }
    }
  }
}

// The Sigmoid of Concat(1 - p, p), which is how one logit becomes two classes.
const NodeDef* complemented_sigmoid(const GraphDef& graph, const NodeDef& node) {
  if (!node.is("Concat") || node.inputs.size() != 2) return nullptr;
  const NodeDef* rest = producer_of(graph, node.inputs[0]);
  const NodeDef* sigmoid = producer_of(graph, node.inputs[1]);
  if (!is_any(rest, {"Sub"}) || input_of(*rest, 1) != node.inputs[1]) return nullptr;
  const std::optional<Tensor> one = known_value(graph, rest->inputs[0]);
  return is_any(sigmoid, {"Sigmoid"}) && one && one->size() == 1 && to_doubles(*one)[0] == 1 ? sigmoid : nullptr;
}

// The ReduceSum that a node divides exponentials by, if it is a softmax that is spelled out, and their Exp.
std::pair<const NodeDef*, const NodeDef*> spelled_softmax(const GraphDef& graph, const NodeDef& node) {
  const auto unexpanded = [&](const std::string& name) {
    const NodeDef* found = origin_of(graph, name);
    return is_any(found, {"Expand"}) ? origin_of(graph, input_of(*found, 0)) : found;
  };
  for (const size_t parts : {0, 1}) {
    const NodeDef* exponentials = producer_of(graph, input_of(node, parts));
    const NodeDef* sum = unexpanded(input_of(node, 1 - parts));
    const bool is_inverted = node.is("Mul") && is_any(sum, {"Reciprocal"});
    if (is_inverted) sum = unexpanded(input_of(*sum, 0));
    if ((is_inverted || (node.is("Div") && parts == 0)) && is_any(exponentials, {"Exp"}) &&
        is_any(sum, {"ReduceSum"}) && exponentials->defines_any({input_of(*sum, 0)})) {
      return {sum, exponentials};
    }
  }
  return {};
}

std::optional<int64_t> only_axis(const GraphDef& graph, const NodeDef& reduction) {
  const std::optional<Tensor> given = known_value(graph, input_of(reduction, 1));
  const Ints axes = given && is_integer(given->dtype()) ? to_ints(*given) : attribute_or(reduction, "axes", Ints());
  return axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
}

// How a tensor comes from a classifier's scores.
struct Head {
  enum class Kind : std::uint8_t {
    kScores,
    kSoftmax,
    kSigmoid,
    kNormalizedSigmoid,
    kComplementedSigmoid,
    kSpelledSoftmax
  };

  Kind kind = Kind::kScores;
  NodeDef node;                 // the activation, or a LinearClassifier, which has its own; else what gives the scores
  std::optional<int64_t> axis;  // of the classes, at that node
  std::vector<NodeDef> moves;   // from there on, in order
};

Head::Kind kind_of(const NodeDef& node) {
  const std::string transform =
      is_ml(node, "LinearClassifier") ? attribute_or<std::string>(node, "post_transform", "NONE") : "";
  if (is_any(node, {"Softmax", "LogSoftmax"}) || transform == "SOFTMAX") return Head::Kind::kSoftmax;
  return node.is("Sigmoid") || transform == "LOGISTIC" ? Head::Kind::kSigmoid : Head::Kind::kScores;
}

Head find_head(const Model& model, const std::string& name) {
  using enum Head::Kind;
  Head head;
  const NodeDef* node = origin_of(model.graph, name, &head.moves);
  if (node == nullptr) return head;
  head.kind = kind_of(*node);
  std::vector<NodeDef> earlier_moves;
  const NodeDef* before = origin_of(model.graph, input_of(*node, 0), &earlier_moves);
  if (const NodeDef* sigmoid = complemented_sigmoid(model.graph, *node)) {
    head.kind = kComplementedSigmoid;
    head.axis = attribute_or<int64_t>(*node, "axis", 1);
    node = sigmoid;
  } else if (const auto [sum, exponentials] = spelled_softmax(model.graph, *node); sum != nullptr) {
    head.kind = kSpelledSoftmax;
    node = exponentials;
    head.axis = only_axis(model.graph, *sum);
    if (!head.axis) return {};
  } else if (makes_sum_one(*node) && before != nullptr && earlier_moves.empty() && kind_of(*before) != kScores) {
    head.kind = kind_of(*before) == kSigmoid ? kNormalizedSigmoid : kSoftmax;
    node = before;
  }
  const bool is_old = model.opsets.contains("") && model.opsets.at("") < 13;
  if (!head.axis && head.kind != kScores) head.axis = attribute_or<int64_t>(*node, "axis", is_old ? 1 : -1);
  head.node = *node;
  return head;
}

// What the model calls the classes of this head. A label that is text stands as its position.
Ints find_labels(const Model& model, const Head& head, Inquiry& inquiry) {
  const auto shares_head = [&](const std::string& name) {
    const NodeDef other = find_head(model, name).node;
    const bool follows_scores = kind_of(other) != Head::Kind::kScores && head.node.defines_any({input_of(other, 0)});
    return !other.outputs.empty() && (other.outputs == head.node.outputs || follows_scores);
  };
  for (const NodeDef& node : model.graph.nodes) {
    const bool is_linear = is_ml(node, "LinearClassifier") && node.outputs == head.node.outputs;
    if (is_linear || (is_ml(node, "ZipMap") && shares_head(input_of(node, 0)))) {
      const Names texts = attribute_or(node, "classlabels_strings", Names());
      if (!texts.empty()) inquiry.notify(strf("the targets count the classes from 0, in the order {}", join(texts)));
      return attribute_or(node, is_linear ? "classlabels_ints" : "classlabels_int64s", Ints());
    }
    const NodeDef* choice = looked_up_choice(model.graph, node);
    if (choice == nullptr || !shares_head(input_of(*choice, 0))) continue;
    const std::optional<Tensor> list = known_value(model.graph, node.inputs[0]);
    if (list && is_integer(list->dtype()) && list->shape().size() == 1) return to_ints(*list);
  }
  return {};
}

// Whether a LinearClassifier has two classes whose scores are opposite, which is how a binary model is stored.
bool is_mirrored(const GraphDef& graph, const NodeDef& node) {
  const auto has_opposite_halves = [&](size_t input, const char* attribute) {
    const std::optional<Tensor> lifted = known_value(graph, input_of(node, input));
    const std::vector<double> values =
        lifted ? to_doubles(*lifted) : attribute_or(node, attribute, std::vector<double>());
    return std::ranges::equal(sublist(values, 0, std::ssize(values) / 2), sublist(values, std::ssize(values) / 2),
                              [](double a, double b) { return a == -b; });
  };
  const size_t classes =
      attribute_or(node, "classlabels_ints", Ints()).size() + attribute_or(node, "classlabels_strings", Names()).size();
  return is_ml(node, "LinearClassifier") && classes == 2 && has_opposite_halves(1, "coefficients") &&
         has_opposite_halves(2, "intercepts");
}

std::string add_logits(Editor& editor, GraphDef& graph, NodeDef node) {
  if (!is_ml(node, "LinearClassifier")) return input_of(node, 0);
  node.attributes.erase("post_transform");
  node.outputs = {"", editor.fresh_name()};
  return graph.nodes.emplace_back(std::move(node)).outputs[1];
}

// The logarithm of each class's probability. A probability may round to 0, so it is not formed if there are logits.
std::string add_log_probabilities(Editor& editor, const Head& head, const std::string& logits, int64_t opset) {
  constexpr int64_t kOpsetWithAxesInput = 18;
  const AttributeDefs axis = {{"axis", head.axis.value_or(-1)}};
  const auto log_sigmoid_of_minus = [&](const std::string& x) {
    return editor.add("Neg", {editor.add("Softplus", {x})});
  };
  if (head.kind == Head::Kind::kSpelledSoftmax) {
    // Before opset 13, LogSoftmax would take in all the later axes too.
    const Ints axes = {head.axis.value_or(-1)};
    return editor.add("Sub", {logits, opset < kOpsetWithAxesInput
                                          ? editor.add("ReduceLogSumExp", {logits}, {{"axes", axes}})
                                          : editor.add("ReduceLogSumExp", {logits, editor.add_ints({1}, axes)})});
  }
  if (head.kind == Head::Kind::kSoftmax) return editor.add("LogSoftmax", {logits}, axis);
  const std::string positive = log_sigmoid_of_minus(editor.add("Neg", {logits}));
  if (head.kind == Head::Kind::kNormalizedSigmoid) return editor.add("LogSoftmax", {positive}, axis);
  return editor.add("Concat", {log_sigmoid_of_minus(logits), positive}, axis);
}

// Scores (-z, z) stand for the one logit z. Taking it as half their difference keeps them opposite as they train.
std::string add_mirrored_logit(Editor& editor, const std::string& scores) {
  return editor.add("MatMul", {scores, editor.add_constant(from_doubles({DType::kF32, {2, 1}}, {-0.5, 0.5}))});
}

// Moves a tensor as the head's output was moved, so that the target may be shaped after that output.
std::string add_moves(Editor& editor, const Head& head, std::string name) {
  for (NodeDef move : head.moves) {
    move.inputs[0] = name;
    name = editor.add(move.op_type, move.inputs, move.attributes);
  }
  return name;
}

// A change of shape loses track of it, and the target's shape then decides.
std::optional<int64_t> class_axis_of(const Head& head) {
  if (!head.axis) return std::nullopt;
  int64_t axis = *head.axis;
  for (const NodeDef& move : head.moves) {
    const Ints order = attribute_or(move, "perm", Ints());
    const auto moved = std::ranges::find(order, axis < 0 ? axis + std::ssize(order) : axis);
    if (moved == order.end()) return std::nullopt;
    axis = moved - order.begin();
  }
  return axis;
}

void attach(Model& model, Head head, Loss& loss) {
  using enum Head::Kind;
  Editor editor(model, loss.output);
  std::string logits = add_logits(editor, model.graph, head.node);
  if (head.kind != kSoftmax && is_mirrored(model.graph, head.node)) {
    logits = add_mirrored_logit(editor, logits);
    head.kind = kComplementedSigmoid;
  }
  const bool is_sigmoid = head.kind == kSigmoid;
  if (loss.kind == "dice") loss.reads_probabilities = is_sigmoid;
  if (loss.kind == "bce" || (loss.kind == "dice" && is_sigmoid)) {
    check(head.kind == kSigmoid || head.kind == kComplementedSigmoid,
          "'{}' holds probabilities that sum to 1 over the classes, which bce does not suit; use --loss cross-entropy",
          loss.output);
    loss.output = head.kind == kSigmoid ? add_moves(editor, head, logits) : logits;
    return;
  }
  check(head.kind != kSigmoid,
        "'{}' holds a sigmoid's probabilities, each on its own, which {} does not suit; use --loss bce", loss.output,
        loss.kind);
  if (loss.kind == "cross-entropy") loss.kind = "nll";
  loss.output = add_moves(editor, head, add_log_probabilities(editor, head, logits, model.opset()));
  if (!loss.class_axis) loss.class_axis = class_axis_of(head);
}

// Where no logits can be found behind probabilities, their logarithm stands in, as it does in PyTorch's BCELoss.
void attach_to_probabilities(Model& model, bool is_binary, Loss& loss) {
  Editor editor(model, loss.output);
  const auto number = [&](double value) { return editor.add_constant(filled({DType::kF32, {}}, value)); };
  const auto logarithm = [&](const std::string& x) {
    return editor.add("Log", {editor.add("Max", {x, number(std::numeric_limits<float>::min())})});
  };
  const std::string p = editor.add("Cast", {loss.output}, {{"to", int64_t{code_of(DType::kF32)}}});
  loss.output = logarithm(p);
  if (loss.kind == "dice") loss.reads_probabilities = is_binary;
  if (is_binary) loss.output = editor.add("Sub", {loss.output, logarithm(editor.add("Sub", {number(1), p}))});
  if (loss.kind == "cross-entropy") loss.kind = "nll";
}

bool ends_in_layer(const GraphDef& graph, const NodeDef& last) {
  const auto has_weight = [&](const NodeDef* node) {
    return is_any(node, {"Gemm", "MatMul", "Conv"}) && graph.initializers.contains(input_of(*node, 1));
  };
  return has_weight(&last) || (last.is("Add") && (has_weight(origin_of(graph, input_of(last, 0))) ||
                                                  has_weight(origin_of(graph, input_of(last, 1)))));
}

// A blend of neighbours is a probability if they are, which is plain to see once it picks one of them.
Model without_blending(Model model) {
  for (NodeDef& node : model.graph.nodes) {
    if (!is_any(node, {"Resize", "Upsample"})) continue;
    node.attributes["mode"] = std::string("nearest");
    node.attributes.erase("antialias");
  }
  return model;
}

// Whether each score stands for one class against its absence.
bool is_binary(const Loss& loss, const std::optional<Trial>& trial) {
  const Shape shape = trial ? trial->output_type(0).shape : Shape();
  return loss.kind == "bce" || (loss.kind == "dice" && shape.size() > 1 && (shape[1] == 1 || shape.back() == 1));
}

bool holds_probabilities(const Loss& loss, const std::optional<Trial>& trial, Inquiry& inquiry) {
  if (!trial) return loss.reads_probabilities.value_or(false);
  const Evidence<bool> evidence = about_probability(*trial, !is_binary(loss, trial));
  const std::optional<Fact<bool>> fact =
      inquiry.settle({"probabilities", loss.output}, evidence, loss.reads_probabilities);
  if (!fact) {
    inquiry.ask({strf("Does '{}' hold probabilities or logits? That is not clear: {}.", loss.output,
                      join(evidence.reasons(), "; ")),
                 {loss.output},
                 {"--scores probabilities", "--scores logits"}});
  }
  return fact && fact->value;
}

}  // namespace

Attachment attach_to_logits(Model& model, Loss loss, const ArrayViews& arrays, Inquiry& inquiry) {
  if (!has({"cross-entropy", "nll", "bce", "dice"}, loss.kind)) return {loss};
  const std::string asked = loss.output;
  skip_label(model.graph, loss);
  const Head head = find_head(model, loss.output);
  const bool is_unsuited = loss.kind != "dice" && (head.kind == Head::Kind::kSigmoid) != (loss.kind == "bce");
  const bool is_overruled = loss.reads_probabilities == false || (loss.reads_probabilities && is_unsuited);
  const bool has_head = head.kind != Head::Kind::kScores && !is_overruled;
  const std::optional<Trial> trial = has_head || ends_in_layer(model.graph, head.node)
                                         ? std::nullopt
                                         : trace_trial(without_blending(model), {loss.output}, arrays);
  bool has_no_logits = false;
  if (has_head) {
    attach(model, head, loss);
    inquiry.notify(strf("'{}' comes after the {} '{}', so the loss is taken from the logits before that", asked,
                        head.node.op_type, head.node.label()));
  } else if (holds_probabilities(loss, trial, inquiry)) {
    has_no_logits = loss.output == asked;
    attach_to_probabilities(model, is_binary(loss, trial), loss);
    inquiry.notify(strf("'{}' holds probabilities, so the loss is taken from their logarithm", asked));
  } else if (loss.output != asked) {
    inquiry.notify(strf("'{}' is a predicted label, so the loss reads the scores '{}'", asked, loss.output));
  }
  Ints labels = find_labels(model, head, inquiry);
  if (labels == iota(0, std::ssize(labels))) labels.clear();
  if (!labels.empty()) inquiry.notify(strf("'{}' is read as the model's own labels, {}", loss.target, join(labels)));
  return {loss, labels, has_no_logits};
}

}  // namespace gradloom::onnx
