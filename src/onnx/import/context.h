// What an operator's expansion sees of the node that it imports.
#pragma once

#include "onnx/import/scope.h"
#include "ops/constant.h"

namespace gradloom::onnx {

// A node's outputs, in order. Trailing ones that the node does not name may be left out, or be there in vain.
struct Results {
  // NOLINTBEGIN(*-explicit-*): so that an expansion returns what it has
  Results(Value tensor) : items{tensor} {}
  Results(const Values& tensors) : items(tensors.begin(), tensors.end()) {}
  Results(std::initializer_list<Item> list) : items(list) {}
  Results(Items list) : items(std::move(list)) {}
  // NOLINTEND(*-explicit-*)

  Items items;
};

// Every accessor fails, by name, on an input or attribute that is missing or of the wrong kind.
class Context {
 public:
  Context(Scope& scope, const NodeDef& node, Items inputs) : scope_(scope), node_(node), inputs_(std::move(inputs)) {}

  const NodeDef& node() const { return node_; }
  Builder& builder() const { return scope_.frame.builder(); }
  // The version of the node's own domain.
  int64_t opset() const { return scope_.opsets.at(node_.domain); }

  Value constant(Tensor value) const { return gradloom::constant(builder(), std::move(value)); }

  // Inputs.
  Value operator[](size_t input) const;
  bool has(size_t input) const { return item(input).kind != Item::Kind::kAbsent; }
  // Empty if the input is left out.
  Value optional(size_t input) const { return has(input) ? (*this)[input] : Value(); }
  Values inputs() const;
  const Items& items() const { return inputs_; }
  const Item& item(size_t input) const;
  const Values& sequence(size_t input) const;
  // Null unless the input is an initializer of int4 or uint4.
  const Initializer* nibbles(size_t input) const {
    return has(input) ? scope_.find_nibbles(node_.inputs[input]) : nullptr;
  }

  bool wants(size_t output) const { return output < node_.outputs.size() && !node_.outputs[output].empty(); }
  int64_t output_count() const { return std::ssize(node_.outputs); }

  // Contents that decide a shape. The graph is specialised on any of the model's inputs that they depend on.
  Tensor evaluate(Value value) const { return scope_.frame.evaluate(value); }
  bool is_constant(Value value) const { return scope_.frame.is_constant(value); }
  Ints input_ints(size_t input) const;
  int64_t input_int(size_t input) const;
  // A list that is an attribute in old opsets and an input in new ones. None if the node has neither.
  std::optional<Ints> moved_ints(const std::string& attribute, size_t input) const;

  // Attributes. Without a fallback, one is required. The importer refuses a node that has one whose value the expansion
  // has not asked for.
  bool has_attribute(const std::string& name) const { return find(name) != nullptr; }
  int64_t integer(const std::string& name, const std::optional<int64_t>& fallback = {}) const;
  bool flag(const std::string& name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  double number(const std::string& name, const std::optional<double>& fallback = {}) const;
  std::string text(const std::string& name, const std::optional<std::string>& fallback = {}) const;
  // A text that must be one of `known`.
  std::string choice(const std::string& name, const std::string& fallback, const Names& known) const;
  // An integer that numbers an element type.
  DType dtype(const std::string& name, DType fallback) const {
    return dtype_from_code(integer(name, code_of(fallback)));
  }
  // Write an empty fallback as Ints(): a bare {} is no fallback.
  Ints ints(const std::string& name, const std::optional<Ints>& fallback = {}) const;
  std::vector<double> numbers(const std::string& name, const std::optional<std::vector<double>>& fallback = {}) const;
  Names texts(const std::string& name, const std::optional<Names>& fallback = {}) const;
  Tensor tensor(const std::string& name) const;
  const GraphDef& graph(const std::string& name) const;
  // The attribute "axis", from 0 to rank - 1.
  int64_t axis(int64_t rank, const std::optional<int64_t>& fallback = {}) const;
  // Accepts attributes that cannot change the result: hints, and those that the node's mode or types leave idle.
  void disregard(const Names& names) const { asked_.insert(names.begin(), names.end()); }
  Names unused_attributes() const;

  // A key for this node's draws alone.
  Value random_key() const;
  const ImportRequest& request() const { return scope_.importer.request; }
  // The latest value of a running statistic that is an input of this node, and a way to replace it.
  Value statistic(size_t input) const;
  // Null if the input is none of the request's values.
  const std::string* statistic_name(size_t input) const;
  void update_statistic(size_t input, Value next) const;

  // Imports one of this node's subgraphs into `frame`: this node's own, or a region's inside it. Each `iteration` of a
  // loop draws other random numbers.
  Items import_subgraph(const GraphDef& graph, Frame& frame, const Items& inputs, Value iteration = {}) const;
  Blockers& blockers() const { return scope_.importer.blockers; }
  Frame& frame() const { return scope_.frame; }
  // Imports a function's body in place of this node.
  Items call(const FunctionDef& function) const;
  // The node's attributes, with references to a calling node's resolved. This does not count as asking for them.
  AttributeDefs attributes() const;

 private:
  const AttributeDef* find(const std::string& name) const;
  template <class T>
  T get(const std::string& name, const std::optional<T>& fallback, const char* kind) const;
  std::string inner_path() const;

  Scope& scope_;
  const NodeDef& node_;
  Items inputs_;
  mutable std::set<std::string> asked_;
};

// An axis from -rank to rank - 1, as one from 0 to rank - 1.
int64_t normalize_axis(int64_t axis, int64_t rank);
Ints normalize_axes(Ints axes, int64_t rank);
// The listed axes, or else the first `count`. Fails unless there are `count` distinct ones.
Ints listed_axes(const std::optional<Ints>& listed, int64_t count, int64_t rank);

}  // namespace gradloom::onnx
