// An emitted graph as protobuf's messages.
#include "onnx/emit.h"

#include "onnx/proto/proto.h"

namespace gradloom::onnx {
namespace {

void store_metadata(const Metadata& metadata, google::protobuf::RepeatedPtrField<pb::StringStringEntryProto>& entries) {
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
  for (const int64_t length : *port.shape) shape.add_dim()->set_dim_value(length);
}

void store_graph(const GraphDef& graph, const std::string& name, pb::GraphProto& proto);

void store_attribute(const AttributeDef& value, pb::AttributeProto& proto) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    proto.set_type(pb::AttributeProto::TENSOR);
    store_tensor(*tensor, *proto.mutable_t());
  } else if (const auto* graph = std::get_if<std::shared_ptr<const GraphDef>>(&value)) {
    proto.set_type(pb::AttributeProto::GRAPH);
    store_graph(**graph, proto.name(), *proto.mutable_g());
  } else {
    store_plain_attribute(value, proto);
  }
}

void store_operation(const NodeDef& node, pb::NodeProto& proto) {
  proto.set_op_type(node.op_type);
  proto.mutable_input()->Assign(node.inputs.begin(), node.inputs.end());
}

void store_node(const NodeDef& node, pb::NodeProto& proto) {
  proto.set_name(node.name);
  store_operation(node, proto);
  proto.mutable_output()->Assign(node.outputs.begin(), node.outputs.end());
  store_metadata(node.metadata, *proto.mutable_metadata_props());
  for (const auto& [key, value] : node.attributes) {
    pb::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(key);
    store_attribute(value, attribute);
  }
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
    tensor.set_data_type(code_of(initializer.value.dtype()));
    tensor.mutable_dims()->Assign(initializer.value.shape().begin(), initializer.value.shape().end());
  }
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

Model emit_model(GraphDef graph) {
  const auto source = std::make_shared<Source>();
  pb::ModelProto& proto = source->proto;
  proto.set_ir_version(kEmittedIrVersion);
  proto.set_producer_name(kEmittedProducer);
  proto.add_opset_import()->set_version(kEmittedOpset);
  store_metadata({{kFormatKey, kFormatVersion}}, *proto.mutable_metadata_props());
  store_graph(graph, "main", *proto.mutable_graph());
  declare_initializers(graph, *proto.mutable_graph());
  return {.producer = kEmittedProducer, .opsets = {{"", kEmittedOpset}}, .graph = std::move(graph), .source = source};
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
