// Looking up and adding nodes in a model that is about to be imported.
#pragma once

#include <functional>

#include "onnx/format/model.h"

namespace gradloom::onnx {

// An attribute's value, unless it is missing or of another kind.
template <class T>
T attribute_or(const NodeDef& node, const std::string& name, const T& fallback) {
  const auto found = node.attributes.find(name);
  const T* value = found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  return value == nullptr ? fallback : *value;
}

// Whether it is one of these operators of the standard domain.
bool is_any(const NodeDef& node, std::initializer_list<std::string_view> standard_ops);
// The same for a node that may be null.
inline bool is_any(const NodeDef* node, std::initializer_list<std::string_view> standard_ops) {
  return node != nullptr && is_any(*node, standard_ops);
}
// Whether it is this operator of the domain ai.onnx.ml.
bool is_ml(const NodeDef& node, std::string_view op);
// An empty name if it has no such input.
std::string input_of(const NodeDef& node, size_t index);

// Null if no node of this graph computes it. Good until a node is added. For many names, use Producers.
const NodeDef* producer_of(const GraphDef& graph, const std::string& name);
// The contents of an initializer or of a Constant node's tensor.
std::optional<Tensor> known_value(const GraphDef& graph, const std::string& name);
// The nodes of a graph and of all its subgraphs.
std::vector<const NodeDef*> all_nodes(const GraphDef& graph);

// Calls `edit` on a graph and on copies of all the graphs inside it, which take their places. `original` is the graph
// that was copied, for finding what was looked up before the edit.
using GraphEdit = std::function<void(GraphDef& graph, const GraphDef& original)>;
void edit_graphs(GraphDef& graph, const GraphEdit& edit);

// Hands out names that no tensor of the model has.
class FreshNames {
 public:
  explicit FreshNames(const Model& model) { add(model.graph); }

  // `wanted`, with a number after it if it is taken.
  std::string take(const std::string& wanted);
  bool is_defined_once(const std::string& name) const { return taken_.count(name) == 1; }

 private:
  void add(const GraphDef& graph);

  std::multiset<std::string> taken_;
};

// producer_of and known_value, without a search. It holds pointers into the graph, so it is stale once a node is added.
class Producers {
 public:
  explicit Producers(const GraphDef& graph);

  const NodeDef* of(const std::string& name) const;
  std::optional<Tensor> known_value(const std::string& name) const;

 private:
  const GraphDef& graph_;
  std::map<std::string, const NodeDef*> nodes_;
};

// Collects the nodes for one place in any graph, where the caller will put them. Each function returns the new
// tensor's name, which begins with `stem`.
struct Patch {
  Model& model;
  FreshNames& fresh;
  std::string stem;
  Metadata metadata;  // for each node
  std::vector<NodeDef> nodes;

  std::string add(const char* standard_op, Names inputs, AttributeDefs attributes = {});
  std::string add_initializer(const char* suffix, Tensor value);
};

// Appends nodes to the top-level graph. Each function returns the new tensor's name.
class Editor {
 public:
  // The new tensors are named after `stem`.
  Editor(Model& model, std::string stem);

  std::string fresh_name();
  std::string add(const std::string& standard_op, Names inputs, AttributeDefs attributes = {});
  std::string add_constant(Tensor value) { return add("Constant", {}, {{"value", std::move(value)}}); }
  std::string add_ints(const Shape& shape, const Ints& values);

 private:
  GraphDef& graph_;
  std::string stem_;
  std::set<std::string> taken_;  // the names that begin with the stem
  int count_ = 0;
};

}  // namespace gradloom::onnx
