#include <utility>

#include "onnx/evidence/restore_steps.h"

namespace gradloom::onnx {
namespace {

// The floats of a Constant node, if it holds some and they have an axis. A scalar there is always a literal.
std::optional<Tensor> constant_array(const NodeDef& node) {
  if (!node.is("Constant") || node.outputs.size() != 1) return std::nullopt;
  Tensor value = attribute_or(node, "value", float_list(attribute_or(node, "value_floats", std::vector<double>())));
  if (!is_float(value.dtype()) || value.shape().empty() || value.size() == 0) return std::nullopt;
  return value;
}

bool has_weights(const Model& model) {
  return std::ranges::any_of(find_parameters(model),
                             [](const Parameter& parameter) { return parameter.kind == Parameter::Kind::kWeight; });
}

// Makes each function's arrays further inputs, which its callers get in the same way, up to the top-level graph.
class FunctionLifter {
 public:
  explicit FunctionLifter(Model& model) : model_(model) {}

  Names run() {
    pass_to_calls(model_.graph, 0);
    return lifted_;
  }

 private:
  // Returns the initializers that the graph's calls now read.
  std::set<std::string> pass_to_calls(GraphDef& graph, int depth) {
    std::set<std::string> passed;
    edit_graphs(graph, [&](GraphDef& inner, const GraphDef&) {
      for (NodeDef& node : inner.nodes) {
        const std::string key = function_key(node.domain, node.op_type, node.overload);
        if (!model_.functions.contains(key) || depth > kMaxNesting) continue;
        const Names added = lift(key, depth);
        const size_t own = model_.functions.at(key).body.inputs.size() - added.size();
        if (added.empty() || node.inputs.size() > own) continue;
        node.inputs.resize(own);
        node.inputs = chain(std::move(node.inputs), added);
        passed.insert(added.begin(), added.end());
      }
    });
    return passed;
  }

  Names lift(const std::string& key, int depth) {
    if (!added_.emplace(key, Names()).second) return added_.at(key);
    GraphDef& body = model_.functions.at(key).body;
    Names added;
    for (const std::string& name : pass_to_calls(body, depth + 1))
      body.inputs.push_back({.name = added.emplace_back(name)});
    std::erase_if(body.nodes, [&](const NodeDef& node) {
      const std::optional<Tensor> value = constant_array(node);
      if (!value) return false;
      lifted_.push_back(added.emplace_back(lifted_name(key, node.outputs[0])));
      model_.graph.initializers[added.back()] = {*value};
      body.inputs.push_back({.name = node.outputs[0]});
      return true;
    });
    return added_[key] = added;
  }

  Model& model_;
  std::map<std::string, Names> added_;  // to each function's inputs
  Names lifted_;
};

}  // namespace

Names lift_function_constants(Model& model) {
  // jax2onnx closes each function over its module's weights.
  if (model.functions.empty() || (Exporter(model).kind() != Exporter::Kind::kJax && has_weights(model))) return {};
  Model lifted = model;
  Names names = FunctionLifter(lifted).run();
  if (!has_weights(lifted)) return {};
  model = std::move(lifted);
  return names;
}

Names lift_subgraph_initializers(Model& model) {
  FreshNames fresh(model);
  Names lifted;
  std::multimap<std::string, std::string> renamed;
  // Sibling graphs may use one name. Where the values are equal too, it is one weight.
  const auto top_level_name = [&](const std::string& name, const Tensor& value) {
    if (fresh.is_defined_once(name)) return name;
    for (auto [entry, end] = renamed.equal_range(name); entry != end; ++entry) {
      if (identical(model.graph.initializers.at(entry->second).value, value)) return entry->second;
    }
    return renamed.emplace(name, fresh.take(name))->second;
  };
  edit_graphs(model.graph, [&](GraphDef& graph, const GraphDef&) {
    if (&graph == &model.graph) return;
    const Names inputs = names_of(graph.inputs);
    for (const auto& [name, initializer] : std::exchange(graph.initializers, {})) {
      if (!is_float(initializer.value.dtype()) || has(inputs, name)) {
        graph.initializers[name] = initializer;
        continue;
      }
      const std::string outer = top_level_name(name, initializer.value);
      if (model.graph.initializers.emplace(outer, initializer).second) lifted.push_back(outer);
      if (outer != name) {
        graph.nodes.insert(graph.nodes.begin(), NodeDef{.op_type = "Identity", .inputs = {outer}, .outputs = {name}});
      }
    }
  });
  return lifted;
}

Names lift_constant_nodes(Model& model) {
  const Exporter exporter(model);
  const auto is_modules = [&](const auto& entry) {
    return is_float(entry.second.value.dtype()) && exporter.meaning_of(entry.first) == Exporter::Meaning::kState;
  };
  if (std::ranges::any_of(model.graph.initializers, is_modules) || !PyTorchRecord(model).empty() ||
      has_weights(model)) {
    return {};
  }
  Model lifted = model;
  Names names;
  edit_graphs(lifted.graph, [&](GraphDef& graph, const GraphDef&) {
    std::erase_if(graph.nodes, [&](const NodeDef& node) {
      const std::optional<Tensor> value = constant_array(node);
      if (!value) return false;
      graph.initializers[node.outputs[0]] = {*value};
      names.push_back(node.outputs[0]);
      return true;
    });
  });
  lift_subgraph_initializers(lifted);
  const auto may_train = [&](const Parameter& parameter) {
    return parameter.kind == Parameter::Kind::kWeight ||
           (parameter.kind == Parameter::Kind::kInDoubt && has(names, parameter.name));
  };
  if (std::ranges::none_of(find_parameters(lifted), may_train)) return {};
  model = std::move(lifted);
  return names;
}

Names lift_linear_models(Model& model) {
  FreshNames fresh(model);
  Names lifted;
  for (NodeDef& node : model.graph.nodes) {
    if (node.inputs.size() != 1 || !(is_ml(node, "LinearClassifier") || is_ml(node, "LinearRegressor"))) continue;
    for (const char* attribute : {"coefficients", "intercepts"}) {
      const Tensor values = float_list(attribute_or(node, attribute, std::vector<double>()));
      if (values.size() == 0) break;
      const std::string name = fresh.take(node.label() + "." + attribute);
      model.graph.initializers[name] = {values};
      node.inputs.push_back(name);
      lifted.push_back(name);
    }
  }
  return lifted;
}

// The default PyTorch exporter's optimizer drops a Gemm's or a convolution's bias that is all zeros, and the Add of a
// single zero after a MatMul.
Names restore_zero_biases(Model& model) {
  const PyTorchRecord pytorch(model);
  const Names lost = pytorch.lost_parameters(model);
  if (lost.empty()) return {};
  GraphDef& graph = model.graph;
  const Uses uses(model);
  FreshNames fresh(model);
  std::map<std::string, std::string> restored;
  Names names;
  std::vector<NodeDef> nodes;
  for (const NodeDef& node : graph.nodes) {
    nodes.push_back(node);
    const auto weight = graph.initializers.find(input_of(node, 1));
    if (node.inputs.size() != 2 || node.outputs.size() != 1 || weight == graph.initializers.end()) continue;
    const Tensor& value = weight->second.value;
    const bool is_rewritten = is_any(node, {"Gemm", "Conv", "ConvTranspose"}) && torch_call(node).result.empty();
    if (value.shape().size() < 2) continue;
    const bool has_one_output = node.is("MatMul") && value.shape()[1] == 1;
    if (!is_rewritten && !has_one_output) continue;
    std::string bias = pytorch.behind(weight->first, weight->second.metadata, uses).name;
    const size_t word = bias.rfind("weight");
    if (word == std::string::npos || !has(lost, bias.replace(word, std::string_view("weight").size(), "bias")))
      continue;
    const bool has_outputs_first = node.is("Conv") || attribute_or<int64_t>(node, "transB", 0) != 0;
    const int64_t outputs =
        has_outputs_first ? value.shape()[0] : value.shape()[1] * attribute_or<int64_t>(node, "group", 1);
    std::string& name = restored[bias];
    if (name.empty()) {
      names.push_back(name = fresh.take(bias));
      graph.initializers[name] = {zeros({value.dtype(), {outputs}}), to_metadata({Provenance::Kind::kParameter, bias})};
    }
    if (node.is("MatMul")) {
      const std::string product = nodes.back().outputs[0] = fresh.take(node.outputs[0] + "_product");
      nodes.push_back(
          {.op_type = "Add", .inputs = {product}, .outputs = node.outputs, .metadata = {{kBranchOf, node.outputs[0]}}});
    }
    nodes.back().inputs.push_back(name);
  }
  graph.nodes = std::move(nodes);
  return names;
}

}  // namespace gradloom::onnx
