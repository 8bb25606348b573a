#include "onnx/evidence/gradient_paths.h"

#include <charconv>

#include "onnx/evidence/exporter.h"
#include "onnx/evidence/pytorch.h"
#include "onnx/evidence/record.h"

namespace gradloom::onnx {
namespace {

bool is_detached(const std::string& argument) { return has({"%detach", "%detach_#"}, replace_numbers(argument, "#")); }

bool is_recurrent(const NodeDef& node) { return is_any(node, {"LSTM", "GRU", "RNN"}); }

// Which of a call's tensor arguments a use stands for, if that is known. The call became so many `nodes`.
std::optional<size_t> position_of(const Use& use, const TorchCall& call, size_t nodes) {
  if (call.is({"linear"}) && use.is({"MatMul"})) return use.input;
  if (nodes == 1 && use.node->inputs.size() == tensor_arguments(call).size() && !call.is({"addmm", "rsub"})) {
    return use.input;
  }
  return use.is({"Mul", "Add"}) && !call.is({"linear"}) ? std::nullopt : argument_position(call, use);
}

// The exporter's optimizer removes the Identity that detach() became, but its readers' calls still name it.
// These are the inputs of a call's nodes that may be its detached arguments: just those, if `is_sure`.
UseList detached_inputs(const GraphDef& graph, const Uses& uses, const std::vector<const NodeDef*>& nodes,
                        bool& is_sure) {
  const TorchCall call = torch_call(*nodes[0]);
  const Names arguments = tensor_arguments(call);
  UseList placed;
  UseList others;
  std::set<std::string> unnamed;
  for (const NodeDef* node : nodes) {
    for (Use use = {&graph, node}; use.input < std::ssize(node->inputs); ++use.input) {
      const std::string& name = node->inputs[use.input];
      const NodeDef* producer = uses.producer(use, use.input);
      if (name.empty() || use.is_setting() ||
          (std::ranges::count(nodes, producer) > 0 && !(call.is({"stack"}) && use.is({"Concat"}))))
        continue;
      if (const std::optional<size_t> position = position_of(use, call, nodes.size())) {
        if (*position < arguments.size() && is_detached(arguments[*position])) placed.push_back(use);
      } else if ((producer != nullptr || uses.varies(use)) && !has(arguments, "%" + name)) {
        others.push_back(use);
        unnamed.insert(name);
      }
    }
  }
  const auto wanted = static_cast<size_t>(std::ranges::count_if(arguments, is_detached));
  if (placed.size() >= wanted) others.clear();
  is_sure = others.empty() || placed.size() + unnamed.size() <= wanted;
  return chain(placed, others);
}

Names restore_detached(Model& model, const Names& stopped, Inquiry& inquiry) {
  GraphDef& graph = model.graph;
  Names detached;
  std::set<std::string> present;
  std::map<std::string, std::vector<const NodeDef*>> calls;
  for (const NodeDef& node : graph.nodes) {
    const TorchCall call = torch_call(node);
    const auto is_lost = [&](const std::string& word) { return is_detached(word) && !present.contains(word); };
    if (call.is({"detach", "detach_"})) {
      detached = chain(std::move(detached), node.outputs);
      present.insert(call.result);
    } else if (std::ranges::any_of(call.arguments, is_lost)) {
      calls[call.result].push_back(&node);
    }
  }
  if (calls.empty()) return detached;

  const Uses uses(model);
  FreshNames fresh(model);
  std::vector<NodeDef> marks;
  UseList cut;
  for (const auto& [result, nodes] : calls) {
    bool is_sure = false;
    const UseList inputs = detached_inputs(graph, uses, nodes, is_sure);
    Question question = {
        strf("Which tensor did the module detach for '{}'? The exporter removed that step.", nodes.back()->label())};
    for (const Use& use : inputs) {
      question.tensors.push_back(use.node->inputs[use.input]);
      question.options.push_back(spell_option("--stop-gradient", question.tensors.back()));
    }
    if (is_sure) {
      cut = chain(std::move(cut), inputs);
    } else if (std::ranges::find_first_of(question.tensors, stopped) == question.tensors.end()) {
      inquiry.ask(question);
    }
  }
  for (const Use& use : cut) {
    std::string& input = graph.nodes[use.node - graph.nodes.data()].inputs[use.input];
    marks.push_back({.op_type = "Identity", .inputs = {input}, .outputs = {fresh.take(input + "_detached")}});
    detached.push_back(input = marks.back().outputs[0]);
  }
  graph.nodes = chain(std::move(graph.nodes), marks);
  return detached;
}

// ONNX has a bias for the input and another for the state. A framework that has one leaves the second zero, and
// training both would double that one's steps.
std::optional<Tensor> mask_of_single_bias(const NodeDef& node, const Tensor& bias, const Exporter& exporter) {
  using enum Exporter::Kind;
  if (bias.shape().size() != 2 || bias.size() == 0 || exporter.is_pytorch() || exporter.kind() == kPaddle)
    return std::nullopt;
  const std::vector<double> values = to_doubles(bias);
  std::vector<double> mask;
  for (int64_t i = 0; i < bias.size(); ++i) {
    mask.push_back(i % bias.shape()[1] < bias.shape()[1] / 2 ? 1 : 0);
    if (mask.back() == 0 && values[i] != 0) return std::nullopt;
  }
  const bool may_have_two = exporter.kind() == kUnknown || attribute_or<int64_t>(node, "linear_before_reset", 0) != 0;
  if (may_have_two && is_uniform(bias)) return std::nullopt;
  return from_doubles(type_of(bias), mask);
}

void fix_second_biases(Model& model) {
  const Exporter exporter(model);
  FreshNames fresh(model);
  std::map<std::string, Initializer>& initializers = model.graph.initializers;
  edit_graphs(model.graph, [&](GraphDef& graph, const GraphDef&) {
    std::vector<NodeDef> added;
    for (NodeDef& node : graph.nodes) {
      if (!is_recurrent(node) || !initializers.contains(input_of(node, 3))) continue;
      const std::optional<Tensor> mask = mask_of_single_bias(node, initializers.at(node.inputs[3]).value, exporter);
      if (!mask) continue;
      const std::string name = fresh.take(node.inputs[3] + "_mask");
      added.push_back({.op_type = "Constant", .outputs = {name}, .attributes = {{"value", *mask}}});
      added.push_back({.op_type = "Mul", .inputs = {node.inputs[3], name}, .outputs = {fresh.take(name + "ed")}});
      node.inputs[3] = added.back().outputs[0];
    }
    graph.nodes = chain(std::move(added), graph.nodes);
  });
}

}  // namespace

Names restore_gradient_paths(Model& model, const Names& stopped, Inquiry& inquiry) {
  const Record record(model);
  for (NodeDef& node : model.graph.nodes) {
    const auto row = record.padding_rows.find(node.outputs.empty() ? "" : node.outputs[0]);
    if (row != record.padding_rows.end()) node.metadata[kPaddingRowKey] = std::to_string(row->second);
  }
  const Producers producers(model.graph);
  for (const std::string& name : record.detached) {
    check(producers.of(name) != nullptr || !stopped.empty(),
          "{}: its record says that '{}' is detached, but an optimizer has removed that tensor; train the file as it "
          "was exported, or name the detached tensors with --stop-gradient",
          model.label(), name);
  }
  const Names detached = restore_detached(model, stopped, inquiry);
  if (!record.is_whole &&
      std::ranges::any_of(all_nodes(model.graph), [](const NodeDef* node) { return is_recurrent(*node); })) {
    fix_second_biases(model);
  }
  sort_nodes(model.graph);
  return chain(record.detached, detached);
}

void restore_recorded_dropouts(Model& model) {
  constexpr int64_t kOpsetWithRatioInput = 12;
  if (model.opset() < kOpsetWithRatioInput || Record(model).is_whole) return;
  std::set<std::string> begun;
  std::set<std::string> dropping;
  std::vector<std::pair<size_t, double>> readers;  // of what is dropped, as their first input
  const Producers producers(model.graph);
  for (size_t i = 0; i < model.graph.nodes.size(); ++i) {
    const NodeDef& node = model.graph.nodes[i];
    const TorchCall call = torch_call(node);
    const Names& arguments = call.arguments;
    const NodeDef* before = producers.of(input_of(node, 0));
    if (node.is("Dropout")) dropping.insert(call.result);
    std::string text;
    if (is_recurrent(node) && call.overload == "input" && arguments.size() >= 4) {
      // Such a call ends: dropout, train, bidirectional, batch_first. It drops between its layers.
      if (!begun.insert(call.result).second && arguments[arguments.size() - 3] == "False")
        text = arguments[arguments.size() - 4];
    } else if (call.is({"scaled_dot_product_attention"}) && arguments.size() > 4 && node.is("MatMul") &&
               is_any(before, {"Softmax", "Where"}) && torch_call(*before).result == call.result &&
               !dropping.contains(call.result)) {
      text = arguments[4];
    }
    double ratio = 0;
    std::from_chars(text.data(), text.data() + text.size(), ratio);
    if (ratio > 0) readers.emplace_back(i, ratio);
  }
  for (const auto& [index, ratio] : readers) {
    const std::string input = input_of(model.graph.nodes[index], 0);
    Editor editor(model, input);
    const std::string dropped = editor.add("Dropout", {input, editor.add_constant(filled({DType::kF32, {}}, ratio))});
    model.graph.nodes[index].inputs.at(0) = dropped;
  }
  if (!readers.empty()) sort_nodes(model.graph);
}

}  // namespace gradloom::onnx
