#include <filesystem>
#include <set>

#include "base/atomic_file.h"
#include "onnx/file.h"
#include "onnx/proto/proto.h"

namespace gradloom::onnx {
namespace {

namespace fs = std::filesystem;
using Nodes = google::protobuf::RepeatedPtrField<pb::NodeProto>;

// So that a runtime can map each tensor.
constexpr int64_t kPageBytes = 4096;

// Calls `visit(nodes, graph)` on each list of nodes in the model. A function's has no graph.
template <class Visit>
void for_each_node_list(Nodes& nodes, pb::GraphProto* graph, const Visit& visit) {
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
  for (pb::FunctionProto& function : *model.mutable_functions())
    for_each_node_list(*function.mutable_node(), nullptr, visit);
}

void truncate(google::protobuf::RepeatedPtrField<std::string>& names, int count) {
  while (names.size() > count) names.RemoveLast();
}

// In inference form the running statistics pass through unchanged, so whoever read them still can.
void freeze_batch_norm(pb::NodeProto& node, const std::set<std::string>& read, Nodes& nodes) {
  for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.name() != "training_mode") continue;
    attribute.clear_ref_attr_name();
    attribute.set_i(0);
  }
  for (int i = 1; i < node.output_size() && node.input_size() == 5; ++i) {
    if (!read.contains(node.output(i))) continue;
    pb::NodeProto& identity = *nodes.Add();
    identity.set_op_type("Identity");
    identity.add_input(node.input(i % 2 == 1 ? 3 : 4));
    identity.add_output(node.output(i));
  }
  truncate(*node.mutable_output(), 1);
}

std::set<std::string> names_read(pb::ModelProto& model) {
  std::set<std::string> read;
  for (const pb::FunctionProto& function : model.functions())
    read.insert(function.output().begin(), function.output().end());
  for_each_node_list(model, [&](const Nodes& nodes, const pb::GraphProto* graph) {
    for (const pb::NodeProto& node : nodes) read.insert(node.input().begin(), node.input().end());
    if (graph == nullptr) return;
    for (const pb::ValueInfoProto& output : graph->output()) read.insert(output.name());
  });
  read.erase("");
  return read;
}

void to_inference_form(pb::ModelProto& model) {
  const std::set<std::string> read = names_read(model);
  for_each_node_list(model, [&](Nodes& nodes, pb::GraphProto* /*graph*/) {
    Nodes rewritten;
    for (pb::NodeProto& old : nodes) {
      pb::NodeProto& node = *rewritten.Add() = std::move(old);
      if (!domain_of(node.domain()).empty()) continue;
      if (node.op_type() == "BatchNormalization") freeze_batch_norm(node, read, rewritten);
      if (node.op_type() == "Dropout") truncate(*node.mutable_input(), 2);
    }
    nodes.Swap(&rewritten);
  });
}

// The one file that all external tensors go to. It is made when the first is added.
class DataFile {
 public:
  DataFile(const Model& model, const std::string& model_path) : path_(model_path + ".data") {
    const auto is_input = [&](const std::string& input) {
      std::error_code error;
      return fs::equivalent(path_, input, error);
    };
    for (int n = 2; is_input(model.path) || std::ranges::any_of(model.data_files, is_input); ++n) {
      path_ = strf("{}.{}.data", model_path, n);
    }
  }

  void add(const Tensor& tensor, pb::TensorProto& proto) {
    AtomicFile& file = file_ ? *file_ : file_.emplace(path_);
    const int64_t offset = round_up(size_, kPageBytes);
    file.write(std::string(offset - size_, '\0'));
    file.write(tensor.data(), tensor.bytes());
    size_ = offset + static_cast<int64_t>(tensor.bytes());

    drop_elements(proto);
    const Metadata entries = {{"location", fs::path(path_).filename()},
                              {"offset", std::to_string(offset)},
                              {"length", std::to_string(tensor.bytes())}};
    for (const auto& [key, value] : entries) {
      pb::StringStringEntryProto& entry = *proto.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
  }

  void commit() {
    if (file_) file_->commit();
  }

 private:
  std::string path_;
  std::optional<AtomicFile> file_;
  int64_t size_ = 0;
};

bool is_external(const pb::TensorProto& proto) { return proto.data_location() == pb::TensorProto::EXTERNAL; }

// Tensors in attributes and subgraphs are not trained, but the new model must not point into the old one's files.
void move_other_external_tensors(const Model& model, pb::ModelProto& proto, DataFile& data) {
  TensorReader reader(model.path);
  const auto move = [&](pb::TensorProto& tensor) {
    if (is_external(tensor) && tensor.external_data_size() > 0) data.add(reader.read(tensor), tensor);
  };
  for_each_node_list(proto, [&](Nodes& nodes, pb::GraphProto* graph) {
    if (graph != nullptr) std::ranges::for_each(*graph->mutable_initializer(), move);
    for (pb::NodeProto& node : nodes) {
      for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) move(*attribute.mutable_t());
      }
    }
  });
}

}  // namespace

void write_model(const Model& model, const std::string& path) {
  AtomicFile file(path);
  DataFile data(model, path);
  pb::ModelProto proto = model.source->proto;
  to_inference_form(proto);
  move_other_external_tensors(model, proto, data);
  for (pb::TensorProto& tensor : *proto.mutable_graph()->mutable_initializer()) {
    const auto found = model.graph.initializers.find(tensor.name());
    if (found == model.graph.initializers.end()) continue;
    is_external(tensor) ? data.add(found->second.value, tensor) : store_tensor(found->second.value, tensor);
  }
  check(proto.SerializeToFileDescriptor(file.descriptor()), "cannot write {}: {}", path,
        std::generic_category().message(errno));
  data.commit();
  file.commit();
}

}  // namespace gradloom::onnx
