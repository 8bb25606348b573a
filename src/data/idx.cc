#include "data/idx.h"

namespace gradloom::data {
namespace {

std::optional<DType> dtype_of(std::string_view signature) {
  if (signature.size() < 4 || signature[0] != 0 || signature[1] != 0) return std::nullopt;
  switch (signature[2]) {
    case 0x08: return DType::kU8;
    case 0x09: return DType::kI8;
    case 0x0b: return DType::kI16;
    case 0x0c: return DType::kI32;
    case 0x0d: return DType::kF32;
    case 0x0e: return DType::kF64;
    default: return std::nullopt;
  }
}

}  // namespace

bool is_idx(const ByteStream& stream) { return dtype_of(stream.signature()).has_value(); }

StoredArray read_idx(ByteStream& stream) {
  Shape shape(static_cast<unsigned char>(stream.signature()[3]));
  for (int64_t& length : shape) length = decode_unsigned(stream.read_header(4), std::endian::big);
  return stream.read_elements({dtype_of(stream.signature()).value(), shape}, std::endian::big);
}

}  // namespace gradloom::data
