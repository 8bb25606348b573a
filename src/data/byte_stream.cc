#include "data/byte_stream.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include "base/tensor.h"

namespace gradloom::data {
namespace {

constexpr int64_t kMaxHeaderBytes = 1 << 20;

void swap_bytes(Tensor& tensor) {
  visit_dtype(tensor.dtype(), [&]<class T>() {
    for (auto& element : std::span(tensor.data<std::array<std::byte, sizeof(T)>>(), tensor.size())) {
      std::ranges::reverse(element);
    }
  });
}

void normalize_bools(Tensor& tensor) {
  for (std::uint8_t& byte : std::span(tensor.data<std::uint8_t>(), tensor.size())) byte = byte == 0 ? 0 : 1;
}

int64_t read_gzip(gzFile file, void* buffer, int64_t bytes) {
  const size_t count = gzfread(buffer, 1, bytes, file);
  int status = Z_OK;
  gzerror(file, &status);
  if (status == Z_ERRNO) fail("cannot be read: {}", std::generic_category().message(errno));
  check(status != Z_BUF_ERROR, "the gzip stream ends early; {}", kReplaceFile);
  check(status == Z_OK, "the gzip stream is invalid or fails its checksum; {}", kReplaceFile);
  return static_cast<int64_t>(count);
}

}  // namespace

ByteStream::ByteStream(Source source, int64_t capacity)
    : source_(std::move(source)), capacity_(capacity), signature_(4, '\0') {
  signature_.resize(source_(signature_.data(), std::ssize(signature_)));
}

std::string ByteStream::read_header(int64_t bytes) {
  check(bytes <= kMaxHeaderBytes, "found a header of {} bytes, expected at most {}; {}", bytes, kMaxHeaderBytes,
        kReplaceFile);
  std::string header(bytes, '\0');
  check(source_(header.data(), bytes) == bytes, "the content ends inside its header; {}", kReplaceFile);
  return header;
}

Tensor ByteStream::read_elements(const Type& type, std::endian byte_order) {
  const auto check_length = [&](int64_t found) {
    check(found == type.bytes(), "found {} bytes of elements, expected {} for the header's {}; {}", found, type.bytes(),
          type, kReplaceFile);
  };
  // A claim that cannot be true is refused before it is allocated.
  if (type.bytes() > capacity_) check_length(skip_to_end());
  Tensor tensor = uninitialized(type);
  const int64_t count = source_(tensor.data(), type.bytes());
  // Checksums are verified on reaching the end.
  check_length(count + skip_to_end());

  if (byte_order != std::endian::native) swap_bytes(tensor);
  if (type.dtype == DType::kBool) normalize_bools(tensor);
  return tensor;
}

int64_t ByteStream::skip_to_end() {
  std::array<std::byte, 1 << 14> scratch;
  int64_t skipped = 0;
  while (const int64_t count = source_(scratch.data(), scratch.size())) skipped += count;
  return skipped;
}

ByteStream open_file(const std::string& path) {
  namespace fs = std::filesystem;
  gzFile opened = gzopen(path.c_str(), "rbe");
  if (!opened) fail("cannot be opened: {}; check the path", std::generic_category().message(errno));
  const std::shared_ptr<gzFile_s> file(opened, gzclose);
  check(!fs::is_directory(path), "found a folder, expected a file of arrays; name a file in it");

  int64_t capacity = INT64_MAX;  // a pipe has no length
  if (fs::is_regular_file(path)) {
    capacity = static_cast<int64_t>(fs::file_size(path)) * (gzdirect(opened) == 1 ? 1 : kMaxInflation);
  }
  return {[file](void* buffer, int64_t bytes) { return read_gzip(file.get(), buffer, bytes); }, capacity};
}

std::string describe_foreign(const ByteStream& stream) {
  if (stream.signature().empty()) return "an empty file";
  return strf("content that starts with {:?}", stream.signature());
}

int64_t decode_unsigned(std::string bytes, std::endian byte_order) {
  if (byte_order == std::endian::little) std::ranges::reverse(bytes);
  int64_t value = 0;
  for (const char byte : bytes) value = value << 8 | static_cast<unsigned char>(byte);
  return value;
}

}  // namespace gradloom::data
