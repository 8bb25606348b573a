#include "onnx/format/model.h"

#include <array>
#include <queue>

namespace gradloom::onnx {
namespace {

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

// Indexed by TensorProto.DataType.
// clang-format off
constexpr auto kElementTypes = std::to_array<ElementType>({
    {"undefined"}, {"float", DType::kF32}, {"uint8", DType::kU8}, {"int8", DType::kI8}, {"uint16", DType::kU16},
    {"int16", DType::kI16}, {"int32", DType::kI32}, {"int64", DType::kI64}, {"string"}, {"bool", DType::kBool},
    {"float16", DType::kF16}, {"double", DType::kF64}, {"uint32", DType::kU32}, {"uint64", DType::kU64},
    {"complex64"}, {"complex128"}, {"bfloat16", DType::kBF16}, {"float8e4m3fn"}, {"float8e4m3fnuz"}, {"float8e5m2"},
    {"float8e5m2fnuz"}, {"uint4"}, {"int4"}, {"float4e2m1"}, {"float8e8m0"}, {"uint2"}, {"int2"}, {"float6e2m3"},
    {"float6e3m2"},
});
// clang-format on

Names free_names(const GraphDef& graph) {
  std::set<std::string> names;
  for (const Port& output : graph.outputs) names.insert(output.name);
  for (const NodeDef& node : graph.nodes) {
    for (std::string& name : node.reads()) names.insert(std::move(name));
  }
  for (const std::string& name : tensor_names(graph)) names.erase(name);
  return {names.begin(), names.end()};
}

}  // namespace

const std::string& NodeDef::label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }

bool NodeDef::defines_any(const std::set<std::string>& names) const {
  return std::ranges::any_of(outputs, [&](const std::string& output) { return names.contains(output); });
}

std::vector<const GraphDef*> NodeDef::subgraphs() const {
  std::vector<const GraphDef*> graphs;
  for (const auto& [key, attribute] : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphDef>>(&attribute)) graphs.push_back(graph->get());
  }
  return graphs;
}

Names NodeDef::reads() const {
  Names names = inputs;
  for (const GraphDef* graph : subgraphs()) names = chain(std::move(names), free_names(*graph));
  std::erase(names, "");
  return names;
}

bool NodeDef::reads_any(const std::set<std::string>& names) const {
  return std::ranges::any_of(reads(), [&](const std::string& input) { return names.contains(input); });
}

void sort_nodes(GraphDef& graph) {
  const size_t count = graph.nodes.size();
  std::map<std::string_view, size_t> producers;
  for (size_t i = 0; i < count; ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      const bool is_new = name.empty() || (producers.emplace(name, i).second && !graph.initializers.contains(name));
      check(is_new, "the tensor '{}' is defined twice", name);
    }
  }
  std::vector<std::vector<size_t>> consumers(count);
  std::vector<int> waiting(count);
  // The earliest node that is ready goes next, so a file that is in order keeps its order.
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < count; ++i) {
    for (const std::string& name : graph.nodes[i].reads()) {
      if (!producers.contains(name)) continue;
      consumers[producers[name]].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<NodeDef> sorted;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[next]));
    for (const size_t consumer : consumers[next]) {
      if (--waiting[consumer] == 0) ready.push(consumer);
    }
  }
  for (size_t i = 0; i < count; ++i) {
    if (waiting[i] > 0) fail("the graph has a cycle, which the node '{}' is on or behind", graph.nodes[i].label());
  }
  graph.nodes = std::move(sorted);
}

std::set<std::string> needed_names(const GraphDef& graph, const Names& outputs) {
  std::set<std::string> needed(outputs.begin(), outputs.end());
  needed.erase("");
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!node->defines_any(needed)) continue;
    for (std::string& name : node->reads()) needed.insert(std::move(name));
  }
  return needed;
}

std::set<std::string> remove_unneeded_nodes(GraphDef& graph, const Names& outputs) {
  std::set<std::string> needed = needed_names(graph, outputs);
  std::erase_if(graph.nodes, [&](const NodeDef& node) { return !node.defines_any(needed); });
  return needed;
}

Names tensor_names(const GraphDef& graph) {
  Names names = names_of(graph.inputs);
  for (const auto& [name, initializer] : graph.initializers) names.push_back(name);
  for (const NodeDef& node : graph.nodes) names = chain(std::move(names), node.outputs);
  std::erase(names, "");
  return names;
}

Names files_of(const Model& model) { return model.path.empty() ? Names() : chain(Names{model.path}, model.data_files); }

void unshare(Model& model) {
  for (auto& [name, initializer] : model.graph.initializers) initializer.value = initializer.value.clone();
  for (DefaultedInput& input : model.graph.defaulted_inputs) {
    if (input.set_aside) input.set_aside->value = input.set_aside->value.clone();
  }
}

Names names_of(const std::vector<Port>& ports) {
  Names names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

DType dtype_from_code(int64_t code) {
  check(code >= 0 && code < std::ssize(kElementTypes), "the element type {} is unknown", code);
  const auto& [name, dtype] = kElementTypes[code];
  if (!dtype) fail("the element type {} is not supported", name);
  return *dtype;
}

int code_of(DType dtype) {
  return static_cast<int>(std::ranges::find(kElementTypes, dtype, &ElementType::dtype) - kElementTypes.begin());
}

}  // namespace gradloom::onnx
