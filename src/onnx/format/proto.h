// Conversions between protobuf's messages and the plain structs.
#pragma once

#include <onnx/onnx_pb.h>

#include "onnx/format/model.h"

namespace gradloom::onnx {

namespace pb = ::ONNX_NAMESPACE;

struct Source {
  pb::ModelProto proto;
};

// Reads the tensors of one file, wherever their bytes are.
class TensorReader {
 public:
  explicit TensorReader(std::string model_path) : model_path_(std::move(model_path)) {}

  Tensor read(const pb::TensorProto& proto);
  // An external tensor of any element type, as bytes.
  Tensor read_bytes(const pb::TensorProto& proto);
  const Names& data_files() const { return data_files_; }

 private:
  Tensor read_external(const pb::TensorProto& proto, const std::optional<Type>& expected);
  std::string locate(const std::string& location) const;

  std::string model_path_;
  Names data_files_;
};

inline bool is_external(const pb::TensorProto& proto) { return proto.data_location() == pb::TensorProto::EXTERNAL; }

// Frees a tensor's elements. Its name, type, shape and whether it was external stay.
void drop_elements(pb::TensorProto& proto);
// Sets its element type and its shape.
void store_type(const Tensor& tensor, pb::TensorProto& proto);
// Sets those and its elements, inside the message.
void store_tensor(const Tensor& tensor, pb::TensorProto& proto);

using Entries = google::protobuf::RepeatedPtrField<pb::StringStringEntryProto>;
using NodeProtos = google::protobuf::RepeatedPtrField<pb::NodeProto>;

void store_metadata(const Metadata& metadata, Entries& entries);
void store_port(const Port& port, pb::ValueInfoProto& proto);
// All of a node but its name and its metadata.
void store_unnamed_node(const NodeDef& node, pb::NodeProto& proto);
void erase_value_info(const std::set<std::string>& tensors, pb::GraphProto& graph);

// The values of tensors in a message that holds only their names, types and shapes.
using Elements = std::map<const pb::TensorProto*, Tensor>;
// Brings the file that `model` was read from up to date with it. Each value goes back to where the file kept it.
Elements update_source(const Model& model, pb::ModelProto& proto);

// Fails with the path and the cause.
void parse_file(const std::string& path, const char* expected, google::protobuf::MessageLite& message);

inline std::string domain_of(const std::string& spelled) { return spelled == "ai.onnx" ? "" : spelled; }

}  // namespace gradloom::onnx
