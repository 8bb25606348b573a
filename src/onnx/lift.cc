#include <utility>

#include "onnx/parameters.h"
#include "onnx/restore_steps.h"
#include "onnx/uses.h"

namespace gradloom::onnx {
namespace {

// Calls `edit` on a graph and on copies of all the graphs inside it, which take their places.
template <class Edit>
void edit_graphs(GraphDef& graph, const Edit& edit) {
  edit(graph);
  for (NodeDef& node : graph.nodes) {
    for (auto& [key, attribute] : node.attributes) {
      auto* subgraph = std::get_if<std::shared_ptr<const GraphDef>>(&attribute);
      if (subgraph == nullptr) continue;
      GraphDef copy = **subgraph;
      edit_graphs(copy, edit);
      *subgraph = std::make_shared<const GraphDef>(std::move(copy));
    }
  }
}

// Empty if the node has no such attribute.
Tensor float_list(const NodeDef& node, const std::string& attribute) {
  const auto values = attribute_or<std::vector<double>>(node, attribute, {});
  return from_doubles({DType::kF32, {std::ssize(values)}}, values);
}

// The floats of a Constant node, if it holds some and they have an axis. A scalar there is always a literal.
std::optional<Tensor> constant_array(const NodeDef& node) {
  if (!node.is("Constant") || node.outputs.size() != 1) return std::nullopt;
  Tensor value = attribute_or(node, "value", float_list(node, "value_floats"));
  if (!is_float(value.dtype()) || value.shape().empty() || value.size() == 0) return std::nullopt;
  return value;
}

// Whether an input that holds one number is a layer's own, as the bias of a single unit is.
bool belongs_to_layer(const Uses& uses, const Use& use) {
  const NodeDef* other = uses.producer(use, use.input == 0 ? 1 : 0);
  return use.is({"BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"}) ||
         (use.is({"Add"}) && other != nullptr && (other->is("MatMul") || other->is("Conv")));
}

bool has_weights(const Model& model) {
  return std::ranges::any_of(find_parameters(model),
                             [](const Parameter& parameter) { return parameter.kind == Parameter::Kind::kWeight; });
}

}  // namespace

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
  edit_graphs(model.graph, [&](GraphDef& graph) {
    if (&graph == &model.graph) return;
    const Names inputs = names_of(graph.inputs);
    for (const auto& [name, initializer] : std::exchange(graph.initializers, {})) {
      if (!is_float(initializer.value.dtype()) || std::ranges::count(inputs, name) > 0) {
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
  if (has_weights(model)) return {};
  const Uses uses(model);
  Model lifted = model;
  Names names;
  edit_graphs(lifted.graph, [&](GraphDef& graph) {
    std::erase_if(graph.nodes, [&](const NodeDef& node) {
      const std::optional<Tensor> value = constant_array(node);
      if (!value) return false;
      const auto is_layers = [&](const Use& use) { return belongs_to_layer(uses, use); };
      if (value->size() == 1 && std::ranges::none_of(uses.of(node.outputs[0]), is_layers)) return false;
      graph.initializers[node.outputs[0]] = {*value};
      names.push_back(node.outputs[0]);
      return true;
    });
  });
  lift_subgraph_initializers(lifted);
  if (!has_weights(lifted)) return {};
  model = std::move(lifted);
  return names;
}

Names lift_linear_models(Model& model) {
  FreshNames fresh(model);
  Names lifted;
  for (NodeDef& node : model.graph.nodes) {
    if (node.inputs.size() != 1 || !(is_ml(node, "LinearClassifier") || is_ml(node, "LinearRegressor"))) continue;
    for (const char* attribute : {"coefficients", "intercepts"}) {
      const Tensor values = float_list(node, attribute);
      if (values.size() == 0) break;
      const std::string name = fresh.take(node.label() + "." + attribute);
      model.graph.initializers[name] = {values};
      node.inputs.push_back(name);
      lifted.push_back(name);
    }
  }
  return lifted;
}

}  // namespace gradloom::onnx
