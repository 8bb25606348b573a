// From the plain structs to protobuf's messages.

#include <onnx/defs/schema.h>

#include "onnx/format/file.h"
#include "onnx/format/proto.h"

namespace gradloom::onnx {
namespace {

void store_graph(const GraphDef& graph, const std::string& name, pb::GraphProto& proto);

void store_attribute(const AttributeDef& value, pb::AttributeProto& proto) {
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
  } else if (const auto* tensor = std::get_if<Tensor>(&value)) {
    proto.set_type(pb::AttributeProto::TENSOR);
    store_tensor(*tensor, *proto.mutable_t());
  } else if (const auto* graph = std::get_if<std::shared_ptr<const GraphDef>>(&value)) {
    proto.set_type(pb::AttributeProto::GRAPH);
    store_graph(**graph, proto.name(), *proto.mutable_g());
  } else {
    fail("its attribute '{}' is of an unexpected kind", proto.name());
  }
}

void store_operation(const NodeDef& node, pb::NodeProto& proto) {
  proto.set_op_type(node.op_type);
  if (!node.domain.empty()) proto.set_domain(node.domain);
  proto.mutable_input()->Assign(node.inputs.begin(), node.inputs.end());
}

void store_node(const NodeDef& node, pb::NodeProto& proto) {
  proto.set_name(node.name);
  store_metadata(node.metadata, *proto.mutable_metadata_props());
  store_unnamed_node(node, proto);
}

void store_graph(const GraphDef& graph, const std::string& name, pb::GraphProto& proto) {
  proto.set_name(name);
  for (const Port& input : graph.inputs) store_port(input, *proto.add_input());
  for (const Port& output : graph.outputs) store_port(output, *proto.add_output());
  for (const NodeDef& node : graph.nodes) store_node(node, *proto.add_node());
}

// As in a model that was read, the message holds no elements: write_model puts them in.
void declare_initializers(const GraphDef& graph, pb::GraphProto& proto) {
  for (const auto& [name, initializer] : graph.initializers) {
    pb::TensorProto& tensor = *proto.add_initializer();
    tensor.set_name(name);
    store_type(initializer.value, tensor);
    store_metadata(initializer.metadata, *tensor.mutable_metadata_props());
  }
}

void store_opsets(const Opsets& opsets, google::protobuf::RepeatedPtrField<pb::OperatorSetIdProto>& entries) {
  for (const auto& [domain, version] : opsets) {
    pb::OperatorSetIdProto& entry = *entries.Add();
    entry.set_domain(domain);
    entry.set_version(version);
  }
}

// Its key is that of a domain with no colon in it, and of no overload.
void store_function(const std::string& key, const FunctionDef& function, pb::FunctionProto& proto) {
  const size_t name = key.find("::") + 2;
  proto.set_domain(key.substr(0, name - 2));
  proto.set_name(key.substr(name, key.size() - name - 2));
  store_opsets(function.opsets, *proto.mutable_opset_import());
  for (const Port& input : function.body.inputs) proto.add_input(input.name);
  for (const Port& output : function.body.outputs) proto.add_output(output.name);
  for (const NodeDef& node : function.body.nodes) store_node(node, *proto.add_node());
}

template <class Messages>
void keep_named(const Names& names, Messages& messages) {
  const std::set<std::string> kept(names.begin(), names.end());
  google::protobuf::erase_if(messages, [&](const auto& message) { return !kept.contains(message.name()); });
}

// The file's own messages are kept, since they may hold what a NodeDef does not.
void keep_part(const GraphDef& part, pb::GraphProto& proto) {
  std::map<Names, pb::NodeProto> stored;
  for (pb::NodeProto& node : *proto.mutable_node()) stored[{node.output().begin(), node.output().end()}].Swap(&node);
  proto.clear_node();
  Names computed;
  for (const NodeDef& node : part.nodes) {
    const auto found = stored.find(node.outputs);
    if (found == stored.end()) {
      store_node(node, *proto.add_node());
    } else {
      store_operation(node, *proto.add_node() = std::move(found->second));
    }
    computed.insert(computed.end(), node.outputs.begin(), node.outputs.end());
  }
  Names initializers;
  for (const auto& [name, initializer] : part.initializers) initializers.push_back(name);
  for (const auto& [name, reason] : part.unreadable_initializers) initializers.push_back(name);
  keep_named(initializers, *proto.mutable_initializer());
  keep_named(names_of(part.inputs), *proto.mutable_input());
  keep_named(names_of(part.outputs), *proto.mutable_output());
  keep_named(computed, *proto.mutable_value_info());
}

}  // namespace

void store_metadata(const Metadata& metadata, Entries& entries) {
  for (const auto& [key, value] : metadata) {
    pb::StringStringEntryProto& entry = *entries.Add();
    entry.set_key(key);
    entry.set_value(value);
  }
}

void store_port(const Port& port, pb::ValueInfoProto& proto) {
  proto.set_name(port.name);
  store_metadata(port.metadata, *proto.mutable_metadata_props());
  pb::TypeProto::Tensor& type = *proto.mutable_type()->mutable_tensor_type();
  if (port.dtype) type.set_elem_type(code_of(*port.dtype));
  if (!port.shape) return;
  pb::TensorShapeProto& shape = *type.mutable_shape();
  for (size_t axis = 0; axis < port.shape->size(); ++axis) {
    pb::TensorShapeProto::Dimension& dimension = *shape.add_dim();
    if ((*port.shape)[axis] != kDynamic) dimension.set_dim_value((*port.shape)[axis]);
    if (axis < port.axis_names.size() && !port.axis_names[axis].empty()) dimension.set_dim_param(port.axis_names[axis]);
  }
}

void store_unnamed_node(const NodeDef& node, pb::NodeProto& proto) {
  store_operation(node, proto);
  proto.mutable_output()->Assign(node.outputs.begin(), node.outputs.end());
  for (const auto& [key, value] : node.attributes) {
    pb::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(key);
    store_attribute(value, attribute);
  }
}

void erase_value_info(const std::set<std::string>& tensors, pb::GraphProto& graph) {
  google::protobuf::erase_if(*graph.mutable_value_info(),
                             [&](const pb::ValueInfoProto& info) { return tensors.contains(info.name()); });
}

void check_schema(const NodeDef& node, const Opsets& opsets) {
  const pb::OpSchema* schema =
      pb::OpSchemaRegistry::Schema(node.op_type, static_cast<int>(opsets.at(node.domain)), node.domain);
  if (schema == nullptr) return;
  pb::NodeProto proto;
  store_node(node, proto);
  try {
    schema->Verify(proto);
  } catch (const std::runtime_error& error) {
    throw UsageError(strf("node '{}': {}", node.label(), error.what()));
  }
}

void attach_source(Model& model) {
  const auto source = std::make_shared<Source>();
  pb::ModelProto& proto = source->proto;
  proto.set_ir_version(kEmittedIrVersion);
  proto.set_producer_name(model.producer = kEmittedProducer);
  store_opsets(model.opsets, *proto.mutable_opset_import());
  store_graph(model.graph, "main", *proto.mutable_graph());
  declare_initializers(model.graph, *proto.mutable_graph());
  for (const auto& [key, function] : model.functions) store_function(key, function, *proto.add_functions());
  model.source = source;
}

Model emit_model(GraphDef graph) {
  Model model = {
      .metadata = {{kFormatKey, kFormatVersion}}, .opsets = {{"", kEmittedOpset}}, .graph = std::move(graph)};
  attach_source(model);
  return model;
}

Model part_of_model(const Model& model, GraphDef part, Metadata metadata) {
  const auto source = std::make_shared<Source>(*model.source);
  source->proto.clear_metadata_props();
  keep_part(part, *source->proto.mutable_graph());
  Model result = model;
  result.graph = std::move(part);
  result.metadata = std::move(metadata);
  result.source = source;
  return result;
}

}  // namespace gradloom::onnx
