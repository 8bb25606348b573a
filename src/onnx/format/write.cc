#include <set>
#include <utility>

#include "onnx/format/data_file.h"
#include "onnx/format/file.h"

namespace gradloom::onnx {
namespace {

// Protobuf reads no more than 2 GiB. The margin is for the locations of external data.
constexpr size_t kMaxMessageBytes = (size_t{2048} - 16) << 20U;

// Calls `visit(nodes, graph)` on each list of nodes in the model. A function's has no graph.
template <class Visit>
void for_each_node_list(NodeProtos& nodes, pb::GraphProto* graph, const Visit& visit) {
  visit(nodes, graph);
  for (pb::NodeProto& node : nodes) {
    for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) for_each_node_list(*attribute.mutable_g()->mutable_node(), attribute.mutable_g(), visit);
    }
  }
}

template <class Visit>
void for_each_node_list(pb::ModelProto& model, const Visit& visit) {
  for_each_node_list(*model.mutable_graph()->mutable_node(), model.mutable_graph(), visit);
  for (pb::FunctionProto& function : *model.mutable_functions()) {
    for_each_node_list(*function.mutable_node(), nullptr, visit);
  }
}

void truncate(google::protobuf::RepeatedPtrField<std::string>& names, int count) {
  while (names.size() > count) names.RemoveLast();
}

// In inference form the running statistics pass through unchanged, so whoever read them still can.
void freeze_batch_norm(pb::NodeProto& node, const std::set<std::string>& read, NodeProtos& nodes,
                       std::set<std::string>& gone) {
  for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.name() != "training_mode") continue;
    attribute.clear_ref_attr_name();
    attribute.set_i(0);
  }
  for (int i = 1; i < node.output_size() && node.input_size() == 5; ++i) {
    if (!read.contains(node.output(i))) {
      gone.insert(node.output(i));
      continue;
    }
    pb::NodeProto& identity = *nodes.Add();
    identity.set_op_type("Identity");
    identity.add_input(node.input(i % 2 == 1 ? 3 : 4));
    identity.add_output(node.output(i));
  }
  truncate(*node.mutable_output(), 1);
}

std::set<std::string> names_read(pb::ModelProto& model) {
  std::set<std::string> read;
  for (const pb::FunctionProto& function : model.functions()) {
    read.insert(function.output().begin(), function.output().end());
  }
  for_each_node_list(model, [&](const NodeProtos& nodes, const pb::GraphProto* graph) {
    for (const pb::NodeProto& node : nodes) read.insert(node.input().begin(), node.input().end());
    if (graph == nullptr) return;
    for (const pb::ValueInfoProto& output : graph->output()) read.insert(output.name());
  });
  read.erase("");
  return read;
}

void to_inference_form(pb::ModelProto& model) {
  const std::set<std::string> read = names_read(model);
  for_each_node_list(model, [&](NodeProtos& nodes, pb::GraphProto* graph) {
    NodeProtos rewritten;
    std::set<std::string> gone;
    for (pb::NodeProto& old : nodes) {
      pb::NodeProto& node = *rewritten.Add() = std::move(old);
      if (!domain_of(node.domain()).empty()) continue;
      if (node.op_type() == "BatchNormalization") freeze_batch_norm(node, read, rewritten, gone);
      if (node.op_type() == "Dropout") truncate(*node.mutable_input(), 2);
    }
    nodes.Swap(&rewritten);
    if (graph != nullptr) erase_value_info(gone, *graph);
  });
}

std::vector<pb::TensorProto*> all_tensors(pb::ModelProto& model) {
  std::vector<pb::TensorProto*> tensors;
  for_each_node_list(model, [&](NodeProtos& nodes, pb::GraphProto* graph) {
    for (pb::NodeProto& node : nodes) {
      for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) tensors.push_back(attribute.mutable_t());
      }
    }
    if (graph == nullptr) return;
    for (pb::TensorProto& tensor : *graph->mutable_initializer()) tensors.push_back(&tensor);
  });
  return tensors;
}

bool fits_in_one_file(const pb::ModelProto& model, const Elements& elements) {
  constexpr size_t kFramingBytes = 32;  // at most, for each tensor
  size_t bytes = model.ByteSizeLong();
  for (const auto& [proto, value] : elements) bytes += is_external(*proto) ? 0 : value.bytes() + kFramingBytes;
  return bytes < kMaxMessageBytes;
}

// What comes before a field of `bytes` bytes, in protobuf's encoding.
std::string field_header(int field, size_t bytes) {
  constexpr size_t kLengthDelimited = 2;
  std::string header;
  for (size_t number : {static_cast<size_t>(field) << 3U | kLengthDelimited, bytes}) {
    for (; number >= 0x80; number >>= 7U) header += static_cast<char>(number | 0x80U);
    header += static_cast<char>(number);
  }
  return header;
}

// Fields may come in any order, so the top-level initializers go last, straight from the model's own memory.
template <class File>
void write_message(pb::ModelProto& model, const Elements& elements, File& file) {
  std::vector<std::pair<std::string, Tensor>> initializers;
  size_t bytes = 0;
  for (const pb::TensorProto& proto : model.graph().initializer()) {
    std::string head = proto.SerializeAsString();
    const Tensor value = elements.contains(&proto) ? elements.at(&proto) : Tensor();
    if (elements.contains(&proto)) head += field_header(pb::TensorProto::kRawDataFieldNumber, value.bytes());
    head.insert(0, field_header(pb::GraphProto::kInitializerFieldNumber, head.size() + value.bytes()));
    bytes += head.size() + value.bytes();
    initializers.emplace_back(std::move(head), value);
  }
  model.mutable_graph()->clear_initializer();
  const std::string graph = model.graph().SerializeAsString();
  model.clear_graph();
  file.write(model.SerializeAsString() + field_header(pb::ModelProto::kGraphFieldNumber, graph.size() + bytes));
  file.write(graph);
  for (const auto& [head, value] : initializers) {
    file.write(head);
    file.write(value.data(), value.bytes());
  }
}

struct MemoryFile {
  std::vector<std::byte> bytes;

  void write(const std::byte* data, size_t count) { bytes.insert(bytes.end(), data, data + count); }
  void write(const std::string& text) { write(reinterpret_cast<const std::byte*>(text.data()), text.size()); }
};

}  // namespace

std::vector<std::byte> serialize_model(const Model& model) {
  pb::ModelProto proto = model.source->proto;
  Elements elements = update_source(model, proto);
  to_inference_form(proto);
  std::set<const pb::TensorProto*> top_level;
  for (const pb::TensorProto& tensor : proto.graph().initializer()) top_level.insert(&tensor);
  TensorReader reader(model.path);
  for (pb::TensorProto* tensor : all_tensors(proto)) {
    if (is_external(*tensor) && !elements.contains(tensor)) elements[tensor] = reader.read_bytes(*tensor);
    tensor->clear_data_location();
    tensor->clear_external_data();
    if (!elements.contains(tensor) || top_level.contains(tensor)) continue;
    const Tensor value = elements.extract(tensor).mapped();
    tensor->set_raw_data(value.data<char>(), value.bytes());
  }
  check(fits_in_one_file(proto, elements), "the model is past ONNX's limit of 2 GiB; save it to a file instead");
  MemoryFile file;
  write_message(proto, elements, file);
  return std::move(file.bytes);
}

void write_model(const Model& model, const std::string& path, const std::function<void(const std::string&)>& notify) {
  AtomicFile file(path);
  DataFile data(path);
  pb::ModelProto proto = model.source->proto;
  Elements elements = update_source(model, proto);
  to_inference_form(proto);  // moves nodes, but not the tensors inside them

  const bool is_too_large = !fits_in_one_file(proto, elements);
  std::set<const pb::TensorProto*> top_level;
  for (const pb::TensorProto& tensor : proto.graph().initializer()) top_level.insert(&tensor);
  TensorReader reader(model.path);
  for (pb::TensorProto* tensor : all_tensors(proto)) {
    const auto found = elements.find(tensor);
    if (found == elements.end()) {
      // It is unchanged, but the new model must not point into the old one's files.
      if (is_external(*tensor)) data.add(*tensor, [&reader, tensor] { return reader.read_bytes(*tensor); });
    } else if (is_external(*tensor) ||
               (is_too_large && std::cmp_greater_equal(found->second.bytes(), DataFile::kPageBytes))) {
      data.add(*tensor, [value = found->second] { return value; });
      elements.erase(found);
    } else if (!top_level.contains(tensor)) {
      tensor->clear_data_location();
      tensor->set_raw_data(found->second.data<char>(), found->second.bytes());
      elements.erase(found);
    }
  }
  data.write();
  check(fits_in_one_file(proto, elements), "cannot write {}: it would be over 2 GiB without its large tensors", path);
  write_message(proto, elements, file);
  data.commit();
  file.commit();
  if (!notify) return;
  if (const Names older = data.older_files(); !older.empty()) {
    notify(strf("{} does not use this older data, which is kept since a renamed model may need it: {}", path,
                join(older)));
  }
}

}  // namespace gradloom::onnx
