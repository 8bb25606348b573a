// Conversions between protobuf's messages and the plain structs.
#pragma once

#include <onnx/onnx_pb.h>

#include "base/os/file.h"
#include "onnx/format/model.h"

namespace gradloom::onnx {

namespace pb = ::ONNX_NAMESPACE;

struct Source {
  pb::ModelProto proto;
};

// Where in a model's file the raw data lies that its messages were parsed without.
struct FilePart {
  int64_t offset = 0;
  int64_t bytes = 0;
};
using RawData = std::map<const pb::TensorProto*, FilePart>;

// Reads the tensors of one file, wherever their bytes are.
class TensorReader {
 public:
  explicit TensorReader(std::string model_path) : model_path_(std::move(model_path)) {}

  // The file must outlive the reader.
  void find_raw_data(const File& file, RawData places);
  // From now on, maps large tensors from their files, if this graph's weights are quantized. Others are copied, since
  // training writes to them, and they are faster in aligned, huge pages.
  void map_if_quantized(const pb::GraphProto& graph);

  // A tensor of int4 or uint4 is read as its bytes if `takes_nibbles`, and is otherwise refused.
  Tensor read(const pb::TensorProto& proto, bool takes_nibbles = false);
  // An external tensor of any element type, as bytes.
  Tensor read_bytes(const pb::TensorProto& proto);
  // Gives a message the raw data that it was parsed without.
  void restore_raw_data(pb::TensorProto& proto) const;
  const Names& data_files() const { return data_files_; }

 private:
  Tensor read_external(const pb::TensorProto& proto, const std::optional<Type>& expected);
  Tensor read_embedded(const FilePart& part, const Type& type) const;
  Tensor load(const File& file, int64_t offset, const Type& type) const;
  std::string locate(const std::string& location) const;

  std::string model_path_;
  Names data_files_;
  const File* file_ = nullptr;
  RawData raw_data_;
  bool maps_ = false;
};

// None unless it holds int4 or uint4.
std::optional<Nibbles> nibbles_of(const pb::TensorProto& proto);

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
