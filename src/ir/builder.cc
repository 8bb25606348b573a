#include "ir/builder.h"

#include "ir/op.h"

namespace gradloom {

Builder& Value::builder() const {
  check(builder_ != nullptr, "a required operand is missing");
  return *builder_;
}

const Type& Value::type() const { return builder().graph().type(id_); }

int64_t Value::dim(int64_t axis) const {
  check(axis >= -rank() && axis < rank(), "{} has no axis {}", type(), axis);
  return shape()[axis < 0 ? axis + rank() : axis];
}

const Node* Value::producer() const { return builder().graph().producer(id_); }

bool Value::is(const Op& op) const {
  const Node* node = producer();
  return node != nullptr && node->is(op) && node->results.front() == id_;
}

bool Value::is(ScalarOp op) const {
  const Node* node = producer();
  return node != nullptr && node->op->kind == OpKind::kElementwise && node->op->scalar == op;
}

Types types_of(const Values& values) {
  Types types;
  types.reserve(values.size());
  for (const Value value : values) types.push_back(value.type());
  return types;
}

Value Builder::input(Type type, std::string name) {
  const Value value = define(std::move(type), Graph::kNoProducer);
  graph_.inputs.push_back(value.id());
  graph_.input_names.push_back(std::move(name));
  return value;
}

Values Builder::inputs(const Types& types) {
  Values values;
  for (const Type& type : types) values.push_back(input(type));
  return values;
}

Values Builder::inputs_like(const Graph& graph) {
  Values values;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    values.push_back(input(graph.type(graph.inputs[i]), graph.input_names[i]));
  }
  return values;
}

Values Builder::add_multiple(const Op& op, const Values& operands, Attributes attributes, Regions regions) {
  Node node = {&op, ids_of(operands), {}, std::move(attributes), std::move(regions), origin_};
  Values results;
  for (Type& type : infer_types(graph_, node)) {
    results.push_back(define(std::move(type), static_cast<int>(graph_.nodes.size())));
    node.results.push_back(results.back().id());
  }
  graph_.nodes.push_back(std::move(node));
  return results;
}

Graph Builder::finish(const Values& outputs) {
  graph_.outputs = ids_of(outputs);
  return std::move(graph_);
}

Value Builder::define(Type type, int producer) {
  element_count(type.shape);  // refuses a size past the limit
  graph_.values.push_back({std::move(type), producer});
  return {*this, static_cast<ValueId>(graph_.values.size()) - 1};
}

ValueIds Builder::ids_of(const Values& values) const {
  ValueIds ids;
  ids.reserve(values.size());
  for (const Value value : values) {
    check(&value.builder() == this, "a value of another graph was used; a region must take it as an operand");
    ids.push_back(value.id());
  }
  return ids;
}

Values no_gradient(const Backward& /*node*/) { return {Value()}; }

Types infer_types(const Graph& graph, const Node& node) {
  const Op& op = *node.op;
  const Signature signature = {op, graph.types(node.operands), node.attributes, node.regions};
  try {
    const int64_t count = std::ssize(node.operands);
    check(count >= op.operands.least, "expected at least {} operands", op.operands.least);
    check(count <= op.operands.most, "expected at most {} operands", op.operands.most);
    check(std::ssize(node.regions) == op.regions, "expected {} regions, found {}", op.regions, node.regions.size());
    return op.infer(signature);
  } catch (const Error& error) {
    fail("{}({}): {}", op.name, join(signature.operands), error.what());
  }
}

}  // namespace gradloom
