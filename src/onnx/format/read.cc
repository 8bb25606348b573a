#include <onnx/defs/parser.h>

#include <filesystem>
#include <fstream>

#include "base/affordable.h"
#include "base/os/system.h"
#include "onnx/format/file.h"
#include "onnx/format/outline.h"
#include "onnx/format/proto.h"

namespace gradloom::onnx {
namespace {

Metadata read_metadata(const Entries& entries) {
  Metadata metadata;
  for (const pb::StringStringEntryProto& entry : entries) metadata[entry.key()] = entry.value();
  return metadata;
}

Opsets read_opsets(const google::protobuf::RepeatedPtrField<pb::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const pb::OperatorSetIdProto& opset : imports) opsets[domain_of(opset.domain())] = opset.version();
  return opsets;
}

// Why elements of this type cannot be held, if they cannot.
std::optional<Unreadable> refusal(int code) {
  try {
    dtype_from_code(code);
    return std::nullopt;
  } catch (const Error& error) {
    return Unreadable{error.what()};
  }
}

Port read_port(const pb::ValueInfoProto& proto) {
  Port port = {.name = proto.name(), .metadata = read_metadata(proto.metadata_props())};
  const pb::TypeProto::Tensor& type = proto.type().tensor_type();
  if (!refusal(type.elem_type())) port.dtype = dtype_from_code(type.elem_type());
  if (!type.has_shape()) return port;
  Shape& shape = port.shape.emplace();
  for (const pb::TensorShapeProto::Dimension& axis : type.shape().dim()) {
    shape.push_back(axis.has_dim_value() && axis.dim_value() >= 0 ? axis.dim_value() : Port::kDynamic);
    port.axis_names.push_back(axis.dim_param());
  }
  return port;
}

// Each value has a row-major position, or a row of coordinates.
AttributeDef read_as_dense(const pb::SparseTensorProto& proto, TensorReader& tensors) {
  constexpr int64_t kMaxDense = int64_t{1} << 26;
  if (const std::optional<Unreadable> refused = refusal(proto.values().data_type())) return *refused;
  const Tensor values = tensors.read(proto.values());
  const Type type = {values.dtype(), {proto.dims().begin(), proto.dims().end()}};
  if (type.size() > affordable(kMaxDense))
    return Unreadable{"sparse tensors of more than 2^26 elements are not supported"};
  const Shape bounds = proto.indices().dims_size() == 2 ? type.shape : Shape{type.size()};
  const Ints indices = values.size() == 0 ? Ints() : to_ints(tensors.read(proto.indices()));
  check(indices.size() == values.size() * bounds.size(), "its sparse indices do not fit its values");
  Tensor dense = zeros(type);
  const int64_t width = size_of(type.dtype);
  auto index = indices.begin();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t bound : bounds) {
      check(*index >= 0 && *index < bound, "its sparse index {} is out of range", *index);
      position = position * bound + *index++;
    }
    std::copy_n(values.data() + i * width, width, dense.data() + position * width);
  }
  return dense;
}

GraphDef read_graph(pb::GraphProto& proto, TensorReader& tensors, bool is_top);

AttributeDef read_attribute(pb::AttributeProto& proto, TensorReader& tensors) {
  if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
  switch (proto.type()) {
    case pb::AttributeProto::INT: return proto.i();
    case pb::AttributeProto::FLOAT: return proto.f();
    case pb::AttributeProto::STRING: return proto.s();
    case pb::AttributeProto::INTS: return Ints(proto.ints().begin(), proto.ints().end());
    case pb::AttributeProto::FLOATS: return std::vector<double>(proto.floats().begin(), proto.floats().end());
    case pb::AttributeProto::STRINGS: return Names(proto.strings().begin(), proto.strings().end());
    case pb::AttributeProto::GRAPH:
      return std::make_shared<const GraphDef>(read_graph(*proto.mutable_g(), tensors, false));
    case pb::AttributeProto::TENSOR:
      if (const std::optional<Unreadable> refused = refusal(proto.t().data_type())) return *refused;
      return tensors.read(proto.t());
    case pb::AttributeProto::SPARSE_TENSOR: return read_as_dense(proto.sparse_tensor(), tensors);
    default:
      return Unreadable{
          strf("attributes of kind {} are not supported", pb::AttributeProto::AttributeType_Name(proto.type()))};
  }
}

// A sparse tensor becomes a dense one in the message too, so that whatever finds, trains or writes a weight sees no
// difference.
void make_constant_dense(pb::AttributeProto& attribute, TensorReader& tensors) {
  if (attribute.name() != "sparse_value") return;
  const AttributeDef dense = read_as_dense(attribute.sparse_tensor(), tensors);
  if (!std::holds_alternative<Tensor>(dense)) return;
  attribute.clear_sparse_tensor();
  attribute.set_name("value");
  attribute.set_type(pb::AttributeProto::TENSOR);
  store_tensor(std::get<Tensor>(dense), *attribute.mutable_t());
}

void make_initializers_dense(pb::GraphProto& proto, TensorReader& tensors, GraphDef& graph) {
  google::protobuf::erase_if(*proto.mutable_sparse_initializer(), [&](const pb::SparseTensorProto& sparse) {
    const std::string& name = sparse.values().name();
    const AttributeDef dense =
        with_context(strf("initializer '{}'", name), [&] { return read_as_dense(sparse, tensors); });
    if (const auto* refused = std::get_if<Unreadable>(&dense)) {
      graph.unreadable_initializers[name] = *refused;
      return false;
    }
    pb::TensorProto& tensor = *proto.add_initializer();
    tensor.set_name(name);
    store_tensor(std::get<Tensor>(dense), tensor);
    google::protobuf::erase_if(*proto.mutable_value_info(), [&](const pb::ValueInfoProto& info) {
      return info.name() == name && info.type().has_sparse_tensor_type();
    });
    return true;
  });
}

void read_nodes(NodeProtos& nodes, TensorReader& tensors, GraphDef& graph) {
  for (pb::NodeProto& proto : nodes) {
    NodeDef& node = graph.nodes.emplace_back(NodeDef{
        .name = proto.name(),
        .domain = domain_of(proto.domain()),
        .op_type = proto.op_type(),
        .overload = proto.overload(),
        .inputs = {proto.input().begin(), proto.input().end()},
        .outputs = {proto.output().begin(), proto.output().end()},
        .metadata = read_metadata(proto.metadata_props()),
    });
    for (pb::AttributeProto& attribute : *proto.mutable_attribute()) {
      with_context(strf("node '{}'", node.label()), [&] {
        if (node.is("Constant") && attribute.has_sparse_tensor()) {
          node.metadata[kStoredAsKey] = attribute.name();
          make_constant_dense(attribute, tensors);
        }
        node.attributes[attribute.name()] = read_attribute(attribute, tensors);
      });
    }
  }
  sort_nodes(graph);
}

GraphDef read_graph(pb::GraphProto& proto, TensorReader& tensors, bool is_top) {
  GraphDef graph;
  make_initializers_dense(proto, tensors, graph);
  for (pb::TensorProto& tensor : *proto.mutable_initializer()) {
    const std::string context = strf("initializer '{}'", tensor.name());
    if (const std::optional<Unreadable> refused = refusal(tensor.data_type()); refused && !nibbles_of(tensor)) {
      graph.unreadable_initializers[tensor.name()] = *refused;
      tensors.restore_raw_data(tensor);
      // Its bytes will be copied to the output, so a fault in them must show now.
      if (is_external(tensor)) with_context(context, [&] { tensors.read_bytes(tensor); });
      continue;
    }
    check(!graph.initializers.contains(tensor.name()), "the initializer '{}' is defined twice", tensor.name());
    graph.initializers[tensor.name()] = {with_context(context, [&] { return tensors.read(tensor, true); }),
                                         read_metadata(tensor.metadata_props()), nibbles_of(tensor)};
    if (is_top) drop_elements(tensor);  // one at a time, so that the weights are never held twice
  }
  for (const pb::ValueInfoProto& input : proto.input()) {
    const bool has_value =
        graph.initializers.contains(input.name()) || graph.unreadable_initializers.contains(input.name());
    if (!is_top || !has_value) graph.inputs.push_back(read_port(input));
    if (is_top && graph.initializers.contains(input.name())) graph.defaulted_inputs.push_back({read_port(input)});
  }
  for (const pb::ValueInfoProto& output : proto.output()) graph.outputs.push_back(read_port(output));
  // PyTorch says here which initializers are parameters and which are buffers.
  for (const pb::ValueInfoProto& info : proto.value_info()) {
    if (graph.initializers.contains(info.name())) {
      graph.initializers[info.name()].metadata.merge(read_metadata(info.metadata_props()));
    }
  }
  read_nodes(*proto.mutable_node(), tensors, graph);
  return graph;
}

FunctionDef read_function(pb::FunctionProto& proto, TensorReader& tensors) {
  FunctionDef function = {.attributes = {proto.attribute().begin(), proto.attribute().end()},
                          .opsets = read_opsets(proto.opset_import())};
  for (const std::string& name : proto.input()) function.body.inputs.push_back({.name = name});
  for (const std::string& name : proto.output()) function.body.outputs.push_back({.name = name});
  for (pb::AttributeProto& attribute : *proto.mutable_attribute_proto()) {
    function.attributes.push_back(attribute.name());
    function.defaults[attribute.name()] = read_attribute(attribute, tensors);
  }
  read_nodes(*proto.mutable_node(), tensors, function.body);
  return function;
}

Model read_source(std::shared_ptr<Source> source, const std::string& path, TensorReader tensors) {
  pb::ModelProto& proto = source->proto;
  check(proto.has_graph() && proto.graph().output_size() > 0 && proto.opset_import_size() > 0,
        "it is not a whole ONNX model: it lacks a graph, its outputs or its opset; export or download it again");
  tensors.map_if_quantized(proto.graph());
  Model model = {.path = path,
                 .producer = proto.producer_name(),
                 .metadata = read_metadata(proto.metadata_props()),
                 .opsets = read_opsets(proto.opset_import())};
  model.graph = read_graph(*proto.mutable_graph(), tensors, true);
  for (pb::FunctionProto& function : *proto.mutable_functions()) {
    model.functions[function_key(domain_of(function.domain()), function.name(), function.overload())] =
        with_context(strf("function '{}'", function.name()), [&] { return read_function(function, tensors); });
  }
  model.data_files = tensors.data_files();
  model.source = std::move(source);
  return model;
}

}  // namespace

void parse_file(const std::string& path, const char* expected, google::protobuf::MessageLite& message) {
  std::error_code error;
  check(!std::filesystem::is_directory(path, error), "cannot read {}: it is a folder; name {}", path, expected);
  std::ifstream file(path, std::ios::binary);
  check(file.is_open(), "cannot read {}: {}", path, std::generic_category().message(errno));
  check(file.peek() != EOF, "{}: it is empty; expected {}", path, expected);
  check(message.ParseFromIstream(&file), "{}: it is not {}, or it is cut short; export or download it again", path,
        expected);
}

Model read_model(const std::string& path) {
  const auto source = std::make_shared<Source>();
  TensorReader tensors(path);
  // A pipe is parsed whole, and so is a faulty file, to learn what is wrong with it.
  std::optional<File> file;
  if (os::file_id(path) && os::is_readable(path)) with_context(path, [&] { file.emplace(path); });
  if (std::optional<RawData> places = file ? parse_outline(*file, source->proto) : std::nullopt) {
    tensors.find_raw_data(*file, std::move(*places));
  } else {
    parse_file(path, "an ONNX model", source->proto);
  }
  return with_context(path, [&] { return read_source(source, path, std::move(tensors)); });
}

Model read_model(std::span<const std::byte> bytes) {
  const auto source = std::make_shared<Source>();
  check(bytes.size() <= INT_MAX && source->proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())),
        "the {} bytes are not an ONNX model, or it is cut short", bytes.size());
  return read_source(source, "", TensorReader(""));
}

Metadata graph_metadata(const Model& model) {
  return model.source ? read_metadata(model.source->proto.graph().metadata_props()) : Metadata();
}

std::map<std::string, Metadata> tensor_metadata(const Model& model) {
  std::map<std::string, Metadata> found;
  if (!model.source) return found;
  for (const pb::ValueInfoProto& info : model.source->proto.graph().value_info()) {
    if (!info.metadata_props().empty()) found[info.name()] = read_metadata(info.metadata_props());
  }
  return found;
}

Model parse_model(const std::string& text) {
  const auto source = std::make_shared<Source>();
  const auto status = pb::OnnxParser::Parse(source->proto, text.c_str());
  check(status.IsOK(), "{}", status.ErrorMessage());
  return read_source(source, "", TensorReader(""));
}

}  // namespace gradloom::onnx
