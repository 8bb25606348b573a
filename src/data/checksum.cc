#include "data/checksum.h"

#include <zlib.h>

namespace gradloom::data {

Checksum& Checksum::add_bytes(const void* bytes, size_t count) {
  // Given a null pointer, zlib would start afresh.
  if (count > 0) value_ = crc32_z(value_, static_cast<const Bytef*>(bytes), count);
  return *this;
}

Checksum& Checksum::add(std::string_view text) { return add_bytes(text.data(), text.size()).add_bytes("", 1); }

Checksum& Checksum::add(const Tensor& tensor) {
  return add(strf("{}[{}]", tensor.dtype(), join(tensor.shape(), ","))).add_bytes(tensor.data(), tensor.bytes());
}

}  // namespace gradloom::data
