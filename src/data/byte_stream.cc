#include "data/byte_stream.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

namespace gradloom::data {
namespace {

constexpr int64_t kMaxHeaderBytes = 1 << 20;

void swap_bytes(std::span<std::byte> elements, size_t width) {
  for (size_t i = 0; i + width <= elements.size(); i += width) std::ranges::reverse(elements.subspan(i, width));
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

ByteStream::ByteStream(Source source, std::optional<Place> place)
    : source_(std::move(source)), place_(std::move(place)), signature_(4, '\0') {
  signature_.resize(source_(signature_.data(), std::ssize(signature_)));
}

std::string ByteStream::read_header(int64_t bytes) {
  check(bytes <= kMaxHeaderBytes, "found a header of {} bytes, expected at most {}; {}", bytes, kMaxHeaderBytes,
        kReplaceFile);
  std::string header(bytes, '\0');
  check(source_(header.data(), bytes) == bytes, "the content ends inside its header; {}", kReplaceFile);
  return header;
}

bool ByteStream::append_to(std::string& text, int64_t bytes) {
  const size_t before = text.size();
  text.resize(before + bytes);
  text.resize(before + source_(text.data() + before, bytes));
  return text.size() > before;
}

StoredArray ByteStream::read_elements(const Type& type, std::endian byte_order) {
  const auto check_length = [&](int64_t found) {
    check(found == type.bytes(), "found {} bytes of elements, expected {} for the header's {}; {}", found, type.bytes(),
          type, kReplaceFile);
  };
  const int64_t width = size_of(type.dtype);
  const bool is_swapped = byte_order != std::endian::native && width > 1;
  // Checksums are verified on reaching the end.
  if (place_ && !is_swapped) {
    const int64_t offset = place_->position();
    check_length(place_->ends_file ? place_->file->size() - offset : skip_to_end());
    return {type, place_->file, offset};
  }

  Spool spool(type.dtype);
  std::vector<std::byte> block(1 << 16);
  int64_t found = 0;
  while (const int64_t count = source_(block.data(), std::ssize(block))) {
    found += count;
    if (found > type.bytes()) continue;
    if (is_swapped) swap_bytes(std::span(block).first(count), width);
    // As bytes, since a file may spell true with any but 0.
    spool.append(type.dtype == DType::kBool ? DType::kU8 : type.dtype, block.data(), count / width);
  }
  check_length(found);
  return spool.finish(type.shape);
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

  std::optional<ByteStream::Place> place;
  if (fs::is_regular_file(path) && gzdirect(opened) == 1) {
    place = {std::make_shared<const File>(path), [opened] { return gztell(opened); }, true};
  }
  return ByteStream([file](void* buffer, int64_t bytes) { return read_gzip(file.get(), buffer, bytes); }, place);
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
