#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/shape.h"

namespace gradloom::data {

// The most that deflate expands its input by, which bounds what a compressed file can hold.
constexpr int64_t kMaxInflation = 1032;

// The remedy for every kind of damage.
constexpr std::string_view kReplaceFile = "the file is cut or damaged, so save or fetch it again";

// The content of a file, or of an archive's member, read once from front to back.
class ByteStream {
 public:
  // Fills a buffer and returns the count of bytes, which is short only at the end. Fails on a bad checksum.
  using Source = std::function<int64_t(void* buffer, int64_t bytes)>;

  // Consumes the signature. `capacity` is the most that the source could hold, whatever a header in it claims.
  ByteStream(Source source, int64_t capacity);

  // The first four bytes, or all of them if there are fewer.
  std::string_view signature() const { return signature_; }
  std::string read_header(int64_t bytes);
  // The rest of the stream, which must be exactly the elements of `type`.
  Tensor read_elements(const Type& type, std::endian byte_order);

 private:
  int64_t skip_to_end();

  Source source_;
  int64_t capacity_;
  std::string signature_;
};

// Inflates the file if it is gzipped.
ByteStream open_file(const std::string& path);

// What a stream in no known format holds, for an error message.
std::string describe_foreign(const ByteStream& stream);

// The number that up to four bytes spell.
int64_t decode_unsigned(std::string bytes, std::endian byte_order);

}  // namespace gradloom::data
