#pragma once

#include <string_view>

#include "base/tensor.h"
#include "store/stored_array.h"

namespace gradloom::data {

// The CRC-32, as zlib has it, of all that is added. It finds accidents, not forgeries.
class Checksum {
 public:
  Checksum& add_bytes(const void* bytes, size_t count);
  // With a zero byte after it.
  Checksum& add(std::string_view text);
  // Its type as text, such as f32[2,3], and then its elements.
  Checksum& add(const StoredArray& array);
  Checksum& add(const Tensor& tensor) { return add(StoredArray(tensor)); }

  std::string hex() const { return strf("{:08x}", value_); }

 private:
  std::uint32_t value_ = 0;
};

}  // namespace gradloom::data
