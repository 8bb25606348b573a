#pragma once

#include <bit>
#include <functional>
#include <string>
#include <string_view>

#include "store/stored_array.h"

namespace gradloom::data {

// The content of a file, or of an archive's member, read once from front to back.
class ByteStream {
 public:
  // Fills a buffer and returns the count of bytes, which is short only at the end. Fails on a bad checksum.
  using Source = std::function<int64_t(void* buffer, int64_t bytes)>;

  // Where content lies in a file as it is, so that elements can stay there.
  struct Place {
    std::shared_ptr<const File> file;
    std::function<int64_t()> position;  // of the next byte that the source gives
    bool ends_file = false;             // with no checksum to verify
  };

  // Consumes the signature.
  explicit ByteStream(Source source, std::optional<Place> place = {});

  // The first four bytes, or all of them if there are fewer.
  std::string_view signature() const { return signature_; }
  std::string read_header(int64_t bytes);
  // Appends that many more bytes, or all that are left. Returns false if there were none.
  bool append_to(std::string& text, int64_t bytes);
  // The rest of the stream, which must be exactly the elements of `type`.
  StoredArray read_elements(const Type& type, std::endian byte_order);

 private:
  int64_t skip_to_end();

  Source source_;
  std::optional<Place> place_;
  std::string signature_;
};

// Inflates the file if it is gzipped.
ByteStream open_file(const std::string& path);

// What a stream in no known format holds, for an error message.
std::string describe_foreign(const ByteStream& stream);

// The number that up to four bytes spell.
int64_t decode_unsigned(std::string bytes, std::endian byte_order);

}  // namespace gradloom::data
