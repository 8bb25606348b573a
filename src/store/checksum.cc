#include "store/checksum.h"

#include <array>
#include <utility>

namespace gradloom::data {
namespace {

constexpr size_t kSlices = 16;

// Row n has what each byte adds to the sum once n more have followed it.
const auto& crc_tables() {
  static const auto tables = [] {
    std::array<std::array<std::uint32_t, 256>, kSlices> made = {};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t sum = byte;
      for (auto& row : made) {
        for (int bit = 0; bit < 8; ++bit) sum = (sum >> 1) ^ (sum % 2 * 0xedb88320);
        row[byte] = sum;
      }
    }
    return made;
  }();
  return tables;
}

}  // namespace

// Not by a call to zlib, since the small runtime depends on no library.
Checksum& Checksum::add_bytes(const void* bytes, size_t count) {
  const auto& tables = crc_tables();
  const auto* next = static_cast<const std::uint8_t*>(bytes);
  std::uint32_t sum = ~value_;
  for (; count >= kSlices; count -= kSlices, next += kSlices) {
    const std::uint32_t before = std::exchange(sum, 0);
#pragma GCC unroll 16
    for (size_t i = kSlices; i-- > 0;) sum ^= tables[kSlices - 1 - i][next[i] ^ (i < 4 ? (before >> 8 * i) & 0xff : 0)];
  }
  for (; count > 0; --count) sum = (sum >> 8) ^ tables[0][(sum ^ *next++) & 0xff];
  value_ = ~sum;
  return *this;
}

Checksum& Checksum::add(std::string_view text) { return add_bytes(text.data(), text.size()).add_bytes("", 1); }

Checksum& Checksum::add(const StoredArray& array) {
  const Type& type = array.type();
  add(strf("{}[{}]", type.dtype, join(type.shape, ",")));
  std::array<std::byte, 1 << 15> block;
  for (int64_t done = 0, count = 0; done < type.size(); done += count) {
    count = std::min<int64_t>(type.size() - done, std::ssize(block) / size_of(type.dtype));
    array.read(done, count, type.dtype, block.data());
    add_bytes(block.data(), count * size_of(type.dtype));
  }
  return *this;
}

}  // namespace gradloom::data
