#include "data/tokens.h"

#include "data/array_file.h"
#include "data/npy.h"
#include "data/text.h"

namespace gradloom::data {
namespace {

StoredArray open_raw(const std::string& path, DType dtype) {
  const auto file = std::make_shared<const File>(path);
  check(file->size() % size_of(dtype) == 0, "found {} bytes, which is no whole number of {} tokens; check --token-type",
        file->size(), dtype);
  return {{dtype, {file->size() / size_of(dtype)}}, file, 0};
}

}  // namespace

StoredArray open_tokens(const std::string& path, std::optional<DType> raw_type) {
  const bool has_header = with_context(path, [&] { return is_npy(open_file(path)); });
  if (!has_header && raw_type) return with_context(path, [&] { return open_raw(path, *raw_type); });
  require(has_header || extension_of(path) != ".bin",
          "{} does not say how wide its tokens are; give --token-type, such as uint16", path);
  StoredArray tokens = open_array(path);
  require(raw_type.value_or(tokens.type().dtype) == tokens.type().dtype,
          "{} says that its tokens are {}; leave out --token-type", path, tokens.type().dtype);
  check(tokens.type().rank() == 1 || tokens.type().rank() == 2,
        "{}: found {}, expected one axis of token ids, or a row for each document", path, tokens.type());
  return tokens;
}

Samples sequences_of(const StoredArray& tokens, const std::string& path, int64_t length, int64_t spare, int64_t shift) {
  const int64_t row_length = tokens.type().shape.back();
  check(row_length - spare >= length, "{}: found {} tokens in a row, expected {} or more; lower --sequence-length",
        path, row_length, static_cast<std::uint64_t>(length) + spare);
  const int64_t in_row = (row_length - spare) / length;
  const auto read = [=](std::span<const int64_t> samples, int64_t /*epoch*/, DType dtype, std::byte* out) {
    for (const int64_t sample : samples) {
      tokens.read(sample / in_row * row_length + sample % in_row * length + shift, length, dtype, out);
      out += length * size_of(dtype);
    }
  };
  return {{tokens.type().dtype, {tokens.type().size() / row_length * in_row, length}}, read, counted_in(path)};
}

int64_t count_unused(const StoredArray& tokens, int64_t length, int64_t spare) {
  const int64_t row_length = tokens.type().shape.back();
  return tokens.type().size() / row_length * ((row_length - spare) % length);
}

}  // namespace gradloom::data
