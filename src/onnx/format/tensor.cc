#include <bit>
#include <charconv>
#include <filesystem>

#include "onnx/format/file.h"
#include "onnx/format/proto.h"

namespace gradloom::onnx {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX stores elements little-endian");

// A smaller tensor is not worth a mapping of its own.
constexpr int64_t kLeastMappedBytes = int64_t{1} << 16;

template <class Field>
Tensor from_field(const Type& type, DType stored, const Field& field) {
  check(field.size() == type.size(), "it holds {} values, but {} needs {}", field.size(), type, type.size());
  Tensor tensor = uninitialized(type);
  // The 16-bit floats are stored as their bits.
  convert_elements(stored, field.data(), is_half(type.dtype) ? DType::kU16 : type.dtype, tensor.data(), tensor.size());
  return tensor;
}

Tensor from_fields(const pb::TensorProto& proto, const Type& type) {
  switch (type.dtype) {
    case DType::kF32: return from_field(type, DType::kF32, proto.float_data());
    case DType::kF64: return from_field(type, DType::kF64, proto.double_data());
    case DType::kI64: return from_field(type, DType::kI64, proto.int64_data());
    case DType::kU32:
    case DType::kU64: return from_field(type, DType::kU64, proto.uint64_data());
    default: return from_field(type, DType::kI32, proto.int32_data());
  }
}

void check_bytes(int64_t found, const Type& type) {
  check(found == type.bytes(), "it holds {} bytes, but {} needs {}", found, type, type.bytes());
}

Tensor from_bytes(const std::string& bytes, const Type& type) {
  check_bytes(std::ssize(bytes), type);
  Tensor tensor = uninitialized(type);
  bytes.copy(tensor.data<char>(), bytes.size());
  return tensor;
}

int64_t parse_count(const pb::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  int64_t count = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  check(error == std::errc() && *end == '\0' && count >= 0, "its external {} {:?} is no count of bytes", entry.key(),
        text);
  return count;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

std::optional<Nibbles> nibbles_of(const pb::TensorProto& proto) {
  if (proto.data_type() != pb::TensorProto::INT4 && proto.data_type() != pb::TensorProto::UINT4) return std::nullopt;
  return Nibbles{{proto.dims().begin(), proto.dims().end()}, proto.data_type() == pb::TensorProto::INT4};
}

void TensorReader::find_raw_data(const File& file, RawData places) {
  file_ = &file;
  raw_data_ = std::move(places);
}

void TensorReader::map_if_quantized(const pb::GraphProto& graph) {
  maps_ = std::ranges::any_of(graph.initializer(), [&](const pb::TensorProto& tensor) {
    const bool is_large =
        is_external(tensor) || (raw_data_.contains(&tensor) && raw_data_.at(&tensor).bytes >= kLeastMappedBytes);
    const int type = tensor.data_type();
    return is_large && (type == pb::TensorProto::UINT8 || type == pb::TensorProto::INT8 || nibbles_of(tensor));
  });
}

Tensor TensorReader::read(const pb::TensorProto& proto, bool takes_nibbles) {
  const Shape shape = {proto.dims().begin(), proto.dims().end()};
  const Type type = takes_nibbles && nibbles_of(proto) ? Type{DType::kU8, {ceil_div(element_count(shape), 2)}}
                                                       : Type{dtype_from_code(proto.data_type()), shape};
  Tensor tensor = is_external(proto)           ? read_external(proto, type)
                  : raw_data_.contains(&proto) ? read_embedded(raw_data_.at(&proto), type)
                  : proto.has_raw_data()       ? from_bytes(proto.raw_data(), type)
                                               : from_fields(proto, type);
  // Any byte but 0 is true in a file, and only 1 is in memory.
  if (type.dtype == DType::kBool) {
    convert_elements(DType::kU8, tensor.data(), DType::kBool, tensor.data(), tensor.size());
  }
  return tensor;
}

void TensorReader::restore_raw_data(pb::TensorProto& proto) const {
  if (!raw_data_.contains(&proto)) return;
  const auto [offset, bytes] = raw_data_.at(&proto);
  proto.mutable_raw_data()->resize(bytes);
  file_->read(offset, bytes, proto.mutable_raw_data()->data());
}

Tensor TensorReader::read_embedded(const FilePart& part, const Type& type) const {
  check_bytes(part.bytes, type);
  return load(*file_, part.offset, type);
}

// Protobuf aligns nothing, so floats inside a model's file often have to be copied.
Tensor TensorReader::load(const File& file, int64_t offset, const Type& type) const {
  if (maps_ && type.bytes() >= kLeastMappedBytes && offset % size_of(type.dtype) == 0)
    return {type.dtype, type.shape, file.map(offset, type.bytes())};
  Tensor tensor = uninitialized(type);
  file.read(offset, type.bytes(), tensor.data());
  return tensor;
}

// A model may name only files under its own folder. That is the folder it appears in, or the one it really is in:
// a Hugging Face cache links both the model and its data into a shared folder of blobs.
std::string TensorReader::locate(const std::string& location) const {
  const fs::path relative = location;
  check(!relative.empty() && relative.is_relative() && std::ranges::find(relative, "..") == relative.end() &&
            location.find('\0') == std::string::npos,
        "its external data {:?} is outside the model's folder; only a relative path without '..' is read", location);
  std::error_code error;
  const fs::path apparent = fs::canonical(fs::absolute(model_path_, error).parent_path(), error);
  const fs::path resolved = fs::canonical(model_path_, error);
  check(!error, "its external data {:?} cannot be found, since the model is in no folder; name its file", location);
  const fs::path real = resolved.parent_path();
  for (const fs::path& folder : {apparent, real}) {
    const fs::path file = fs::canonical(folder / relative, error);
    if (error || !fs::is_regular_file(file, error)) continue;
    check(is_inside(file, apparent) || is_inside(file, real),
          "its external data {:?} is a link to outside the model's folder; copy it there", location);
    return file;
  }
  fail("its external data {:?} is missing; keep that file beside the model", location);
}

Tensor TensorReader::read_bytes(const pb::TensorProto& proto) { return read_external(proto, std::nullopt); }

Tensor TensorReader::read_external(const pb::TensorProto& proto, const std::optional<Type>& expected) {
  std::string location;
  int64_t offset = 0;
  std::optional<int64_t> length;
  for (const pb::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_count(entry);
    if (entry.key() == "length") length = parse_count(entry);
  }
  if (expected && length) check_bytes(*length, *expected);
  const std::string path = locate(location);
  if (!has(data_files_, path)) data_files_.push_back(path);
  const File file = with_context(strf("cannot read {}", path), [&] { return File(path); });
  const int64_t size = file.size();
  const Type type = expected.value_or(Type{DType::kU8, {length.value_or(std::max<int64_t>(size - offset, 0))}});
  check(offset <= size && type.bytes() <= size - offset,
        "its {} bytes at offset {} lie past the end of {}, which has {}; is that file cut short?", type.bytes(), offset,
        path, size);
  return load(file, offset, type);
}

void drop_elements(pb::TensorProto& proto) {
  // Clearing a field would keep its memory.
  pb::TensorProto kept;
  kept.set_name(proto.name());
  kept.set_data_type(proto.data_type());
  *kept.mutable_dims() = proto.dims();
  *kept.mutable_metadata_props() = proto.metadata_props();
  if (proto.has_doc_string()) kept.set_doc_string(proto.doc_string());
  if (proto.has_data_location()) kept.set_data_location(proto.data_location());
  proto.Swap(&kept);
}

void store_type(const Tensor& tensor, pb::TensorProto& proto) {
  proto.set_data_type(code_of(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
}

void store_tensor(const Tensor& tensor, pb::TensorProto& proto) {
  drop_elements(proto);
  proto.clear_data_location();
  store_type(tensor, proto);
  proto.mutable_raw_data()->assign(tensor.data<char>(), tensor.bytes());
}

Tensor read_tensor(const std::string& path) {
  pb::TensorProto proto;
  parse_file(path, "an ONNX tensor", proto);
  return with_context(path, [&] { return TensorReader(path).read(proto); });
}

}  // namespace gradloom::onnx
