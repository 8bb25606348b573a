#include <onnx/defs/schema.h>

#include "onnx/file.h"
#include "onnx/proto/proto.h"

namespace gradloom::onnx {

void store_plain_attribute(const AttributeDef& value, pb::AttributeProto& proto) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    proto.set_type(pb::AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* number = std::get_if<double>(&value)) {
    proto.set_type(pb::AttributeProto::FLOAT);
    proto.set_f(static_cast<float>(*number));
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    proto.set_type(pb::AttributeProto::STRING);
    proto.set_s(*text);
  } else if (const auto* integers = std::get_if<Ints>(&value)) {
    proto.set_type(pb::AttributeProto::INTS);
    proto.mutable_ints()->Assign(integers->begin(), integers->end());
  } else if (const auto* numbers = std::get_if<std::vector<double>>(&value)) {
    proto.set_type(pb::AttributeProto::FLOATS);
    for (const double element : *numbers) proto.add_floats(static_cast<float>(element));
  } else if (const auto* texts = std::get_if<Names>(&value)) {
    proto.set_type(pb::AttributeProto::STRINGS);
    proto.mutable_strings()->Assign(texts->begin(), texts->end());
  } else {
    fail("its attribute '{}' is of an unexpected kind", proto.name());
  }
}

void store_plain_node(const NodeDef& node, pb::NodeProto& proto) {
  proto.set_op_type(node.op_type);
  proto.mutable_input()->Assign(node.inputs.begin(), node.inputs.end());
  proto.mutable_output()->Assign(node.outputs.begin(), node.outputs.end());
  for (const auto& [name, value] : node.attributes) {
    pb::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    store_plain_attribute(value, attribute);
  }
}

namespace {

bool build_for_node(const pb::OpSchema& schema, const NodeDef& node, const std::vector<std::optional<Type>>& inputs,
                    int opset, pb::FunctionProto& body) {
  pb::NodeProto proto;
  store_plain_node(node, proto);
  std::vector<pb::TypeProto> types;
  for (const std::optional<Type>& input : inputs) {
    pb::TypeProto& type = types.emplace_back();
    if (!input) continue;
    type.mutable_tensor_type()->set_elem_type(code_of(input->dtype));
    pb::TensorShapeProto& shape = *type.mutable_tensor_type()->mutable_shape();
    for (const int64_t length : input->shape) shape.add_dim()->set_dim_value(length);
  }
  try {
    schema.Verify(proto);  // the builders trust that required inputs and attributes are there
    return schema.BuildContextDependentFunction(pb::FunctionBodyBuildContextImpl(proto, types), body, opset);
  } catch (const std::exception& error) {
    fail("{}", error.what());
  }
}

}  // namespace

std::optional<FunctionDef> standard_function(const NodeDef& node, int64_t opset,
                                             const std::vector<std::optional<Type>>& inputs) {
  const pb::OpSchema* schema = pb::OpSchemaRegistry::Schema(node.op_type, static_cast<int>(opset), node.domain);
  if (schema == nullptr) return std::nullopt;
  // A body may be written in a later opset than the model's, which does no harm: it brings its own.
  pb::FunctionProto body;
  if (schema->HasContextDependentFunction()) {
    const int version = schema->context_dependent_function_opset_versions().back();
    check(build_for_node(*schema, node, inputs, version, body), "ONNX does not define it for these inputs");
  } else if (schema->HasFunction()) {
    body = *schema->GetFunction(schema->function_opset_versions().back());
  } else {
    return std::nullopt;
  }
  for (const auto& [name, attribute] : schema->attributes()) {
    if (attribute.default_value.has_type()) *body.add_attribute_proto() = attribute.default_value;
  }
  TensorReader tensors("");
  return read_function(body, tensors);
}

}  // namespace gradloom::onnx
