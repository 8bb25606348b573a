// Nodes whose attributes are numbers and strings, as messages.
#include "onnx/format/proto.h"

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

}  // namespace gradloom::onnx
