#pragma once

#include <string>
#include <vector>

#include "base/scalar_op.h"
#include "ir/graph.h"

namespace gradloom {

class Builder;

// A value of the graph that a builder is making. An empty one stands for an absent operand or a zero gradient.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  bool operator==(const Value&) const = default;
  Builder& builder() const;
  ValueId id() const { return id_; }

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return type().rank(); }
  int64_t size() const { return type().size(); }
  // The length of an axis. A negative one counts from the end.
  int64_t dim(int64_t axis) const;

  // What made this value, for matching patterns. An input has no producer.
  const Node* producer() const;
  bool is(const Op& op) const;
  bool is(ScalarOp op) const;
  Value operand(size_t index) const { return {builder(), producer()->operands[index]}; }
  const Attributes& attributes() const { return producer()->attributes; }

 private:
  Builder* builder_ = nullptr;
  ValueId id_ = -1;
};

using Values = std::vector<Value>;
using NamedValues = std::map<std::string, Value>;

Types types_of(const Values& values);

// Appends nodes to a graph. It checks each one's types, so a graph that can be built is well formed.
class Builder {
 public:
  explicit Builder(Origin origin = {}) : origin_(std::move(origin)) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Value input(Type type, std::string name = "");
  Values inputs(const Types& types);
  // Inputs of the same types and names as those of `graph`.
  Values inputs_like(const Graph& graph);

  Values add_multiple(const Op& op, const Values& operands, Attributes attributes = {}, Regions regions = {});
  Value add(const Op& op, const Values& operands, Attributes attributes = {}) {
    return add_multiple(op, operands, std::move(attributes)).front();
  }
  // A node of another graph, on new operands.
  Values copy(const Node& node, const Values& operands) {
    return add_multiple(*node.op, operands, node.attributes, node.regions);
  }

  const Graph& graph() const { return graph_; }
  // Ends the builder's use, and that of its values.
  Graph finish(const Values& outputs);

  // Nodes are stamped with the origin of the innermost scope.
  class Scope {
   public:
    Scope(Builder& builder, Origin origin)
        : builder_(builder), outer_(std::exchange(builder.origin_, std::move(origin))) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { builder_.origin_ = std::move(outer_); }

   private:
    Builder& builder_;
    Origin outer_;
  };
  const Origin& origin() const { return origin_; }

 private:
  Value define(Type type, int producer);
  ValueIds ids_of(const Values& values) const;

  Graph graph_;
  Origin origin_;
};

}  // namespace gradloom
