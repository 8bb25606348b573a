#include "onnx/edit/default_inputs.h"

#include <utility>

#include "onnx/format/editor.h"

namespace gradloom::onnx {
namespace {

bool is_cache(const Port& port) {
  return port.name.starts_with("past_") && port.dtype && is_float(*port.dtype) && port.shape && port.shape->size() >= 3;
}

class Binder {
 public:
  Binder(Model& model, Port ids) : graph_(model.graph), editor_(model, "default"), ids_(std::move(ids)) {}

  // Returns what the input became, or nothing if it has no default.
  std::string bind(const Port& port) {
    if (is_cache(port)) return bind_cache(port) ? "an empty cache" : "";
    if (!port.dtype) return "";
    if (port.name == "use_cache_branch") {
      define(port, editor_.add_ints(Shape(port.shape ? port.shape->size() : 1, 1), {0}));
      return "false";
    }
    if (port.name.ends_with("logits_to_keep")) {
      define(port, editor_.add_ints(Shape(port.shape ? port.shape->size() : 0, 1), {0}));
      return "0, which keeps all,";
    }
    if (port.shape && port.shape->size() != 2) return "";
    if (port.name == "attention_mask") return bind_rows(port, editor_.add_ints({}, {1}), "ones");
    if (port.name == "token_type_ids") return bind_rows(port, editor_.add_ints({}, {0}), "zeros");
    if (port.name != "position_ids") return "";
    const std::string length = editor_.add("Gather", {shape_of_ids(), editor_.add_ints({}, {1})});
    return bind_rows(port, editor_.add("Range", {editor_.add_ints({}, {0}), length, editor_.add_ints({}, {1})}),
                     "positions from 0");
  }

 private:
  std::string shape_of_ids() { return editor_.add("Shape", {ids_.name}); }

  void define(const Port& port, const std::string& value) {
    graph_.nodes.push_back({.op_type = "Cast",
                            .inputs = {value},
                            .outputs = {port.name},
                            .attributes = {{"to", int64_t{code_of(port.dtype.value_or(DType::kF32))}}}});
    std::erase_if(graph_.inputs, [&](const Port& input) { return input.name == port.name; });
  }

  std::string bind_rows(const Port& port, const std::string& row, const char* description) {
    define(port, editor_.add("Expand", {row, shape_of_ids()}));
    return description;
  }

  // A cache's open axes must be the batch, if that is open, and then the past positions.
  bool bind_cache(const Port& port) {
    const Shape shape = port.shape.value_or(Shape());
    // ONNX Runtime's builder leaves the heads' width open too, and its attention does not read that of an empty cache.
    const auto open = std::count(shape.begin(), shape.end() - (shape.size() == 4 && shape[2] == Port::kDynamic ? 1 : 0),
                                 Port::kDynamic);
    const auto first = std::ranges::find(shape, Port::kDynamic) - shape.begin();
    const bool has_open_batch = !ids_.shape || (*ids_.shape)[0] == Port::kDynamic;
    if (open != (has_open_batch ? 2 : 1)) return false;
    const std::string batch_name = ids_.shape ? ids_.axis_names[0] : "";
    const std::string& first_name = port.axis_names[first];
    if (has_open_batch && !batch_name.empty() && !first_name.empty() && batch_name != first_name) return false;

    Names lengths;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      lengths.push_back(has_open_batch && axis == first
                            ? editor_.add("Gather", {shape_of_ids(), editor_.add_ints({1}, {0})})
                            : editor_.add_ints({1}, {std::max<int64_t>(shape[axis], 0)}));
    }
    define(port, editor_.add("ConstantOfShape", {editor_.add("Concat", lengths, {{"axis", int64_t{0}}})}));
    return true;
  }

  GraphDef& graph_;
  Editor editor_;
  Port ids_;
};

}  // namespace

bool takes(const GraphDef& graph, const std::string& name) {
  return has(names_of(graph.inputs), name) ||
         std::ranges::any_of(graph.defaulted_inputs,
                             [&](const DefaultedInput& input) { return input.port.name == name; });
}

void override_initializers(Model& model, const Names& given) {
  GraphDef& graph = model.graph;
  for (auto& [port, set_aside] : graph.defaulted_inputs) {
    if (has(given, port.name) && !set_aside) {
      check(graph.initializers.contains(port.name), "the input '{}' is tied to a weight, so data cannot replace it",
            port.name);
      set_aside = graph.initializers.extract(port.name).mapped();
      graph.inputs.push_back(port);
    } else if (!has(given, port.name) && set_aside) {
      graph.initializers[port.name] = *std::exchange(set_aside, std::nullopt);
      std::erase_if(graph.inputs, [&](const Port& input) { return input.name == port.name; });
    }
  }
}

void keep_whole_cache(Model& model) {
  for (NodeDef& node : model.graph.nodes) {
    if (node.op_type == "GroupQueryAttention") node.attributes.erase("sliding_window_cache");
  }
}

Names bind_default_inputs(Model& model, const std::set<std::string>& given) {
  override_initializers(model, {given.begin(), given.end()});
  const std::vector<Port> inputs = model.graph.inputs;
  const auto ids = std::ranges::find(inputs, "input_ids", &Port::name);
  if (ids == inputs.end() || (ids->shape && ids->shape->size() != 2)) return {};
  // After a cache, the mask and the positions would have to take in its length.
  if (std::ranges::any_of(inputs, [&](const Port& port) { return is_cache(port) && given.contains(port.name); })) {
    return {};
  }

  Binder binder(model, *ids);
  std::map<std::string, Names> bound;
  for (const Port& port : inputs) {
    if (!given.contains(port.name)) bound[binder.bind(port)].push_back(port.name);
  }
  bound.erase("");
  sort_nodes(model.graph);
  Names descriptions;
  for (const auto& [value, names] : bound) {
    const std::string others = names.size() > 1 ? strf(" and {} more", names.size() - 1) : "";
    descriptions.push_back(strf("{} for '{}'{}", value, names[0], others));
  }
  return descriptions;
}

}  // namespace gradloom::onnx
