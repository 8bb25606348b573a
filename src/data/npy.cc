#include "data/npy.h"

#include <algorithm>
#include <charconv>
#include <numeric>

namespace gradloom::data {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// A cursor in the header's dictionary, which is a Python literal.
class Literal {
 public:
  // Starts at the value of `key`.
  Literal(std::string_view header, std::string_view key) : key_(key) {
    const size_t start = std::min(header.find(strf("'{}'", key)), header.find(strf("\"{}\"", key)));
    require(start != std::string_view::npos);
    rest_ = header.substr(start + key.size() + 2);
    require(accept(":"));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view string() {
    require(accept("'") || accept("\""));
    return rest_.substr(0, rest_.find_first_of("'\""));
  }

  bool boolean() {
    if (accept("True")) return true;
    require(accept("False"));
    return false;
  }

  Shape shape() {
    Shape lengths;
    require(accept("("));
    while (!accept(")")) {
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), lengths.emplace_back());
      require(error == std::errc());
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // from Python 2
      accept(",");
    }
    return lengths;
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size())); }
  void require(bool holds) const { check(holds, "the .npy header has no valid '{}'; {}", key_, kReplaceFile); }

  std::string_view key_;
  std::string_view rest_;
};

// NumPy's kind and width in bytes, such as "f4".
std::string type_code(DType dtype) {
  if (dtype == DType::kBool) return "b1";
  return strf("{}{}", to_string(dtype).front(), size_of(dtype));
}

DType parse_type_code(std::string_view code) {
  using enum DType;
  for (const DType dtype : {kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16, kF32, kF64}) {
    if (code == type_code(dtype)) return dtype;
  }
  const auto refuse = [&](bool applies, const char* found, const char* remedy) {
    if (applies) {
      throw NotNumbers(strf("found {} (NumPy type {:?}), expected bools, integers or floats; {}", found, code, remedy));
    }
  };
  refuse(code.starts_with('O'), "Python objects", "pad the samples to one shape and save them as numbers");
  refuse(code.starts_with('U') || code.starts_with('S'), "strings", "encode them as integers");
  refuse(code.starts_with('c'), "complex numbers", "save the real and imaginary parts along a new axis");
  refuse(code.starts_with('f'), "long doubles, whose layout depends on the machine", "convert with astype('float64')");
  fail("found the NumPy type {:?}, expected bools, integers or floats; convert with astype('float32')", code);
}

std::string read_dictionary(ByteStream& stream) {
  const std::string prefix = std::string(stream.signature()) + stream.read_header(4);
  check(prefix.starts_with(kMagic), "found the magic string {:?}, expected {:?}; {}", prefix, kMagic, kReplaceFile);
  const int version = static_cast<unsigned char>(prefix[kMagic.size()]);
  check(version >= 1 && version <= 3, "found .npy version {}, expected 1 to 3; save it again with numpy.save", version);
  return stream.read_header(decode_unsigned(stream.read_header(version == 1 ? 2 : 4), std::endian::little));
}

// The row-major form of an array whose elements lie with the first axis fastest, made a block of samples at a time.
StoredArray from_fortran_order(const StoredArray& stored) {
  const auto& [dtype, shape] = stored.type();
  if (shape.size() < 2 || stored.type().size() == 0) return stored;
  const Shape sample(shape.begin() + 1, shape.end());
  const int64_t sample_size = element_count(sample);
  Ints strides(sample.size());
  std::exclusive_scan(sample.begin(), sample.end(), strides.begin(), shape[0], std::multiplies());

  const int64_t block = std::clamp<int64_t>(8 * kResidentBytes / size_of(dtype) / sample_size, 1, shape[0]);
  Tensor column(dtype, {block});
  Tensor rows(dtype, {block, sample_size});
  Spool spool(dtype);
  for (int64_t first = 0; first < shape[0]; first += block) {
    const int64_t count = std::min(block, shape[0] - first);
    Ints index(sample.size());
    for (int64_t element = 0; element < sample_size; ++element, advance(index, sample)) {
      stored.read(std::inner_product(index.begin(), index.end(), strides.begin(), first), count, dtype, column.data());
      visit_dtype(dtype, [&]<class T>() {
        for (int64_t i = 0; i < count; ++i) rows.data<T>()[i * sample_size + element] = column.data<T>()[i];
      });
    }
    spool.append(dtype, rows.data(), count * sample_size);
  }
  return spool.finish(shape);
}

}  // namespace

bool is_npy(const ByteStream& stream) { return stream.signature() == kMagic.substr(0, 4); }

StoredArray read_npy(ByteStream& stream) {
  const std::string header = read_dictionary(stream);
  Literal description(header, "descr");
  check(!description.accept("["),
        "found a structured array, expected bools, integers or floats; save each field as an array of its own");
  std::string_view code = description.string();
  const std::endian byte_order = code.starts_with('>') ? std::endian::big : std::endian::little;
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  const Type type = {parse_type_code(code), Literal(header, "shape").shape()};
  const bool fortran_order = Literal(header, "fortran_order").boolean();

  const StoredArray stored = stream.read_elements(type, byte_order);
  return fortran_order ? from_fortran_order(stored) : stored;
}

std::string npy_header(const Type& type) {
  std::string dictionary = strf("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                std::endian::native == std::endian::little ? '<' : '>', type_code(type.dtype),
                                join(type.shape), type.rank() == 1 ? "," : "");
  // Spaces and a newline pad the header to a multiple of 64 bytes. Four bytes hold the version and the length.
  constexpr int64_t kPrefixBytes = kMagic.size() + 4;
  const int64_t length = round_up(kPrefixBytes + std::ssize(dictionary) + 1, 64) - kPrefixBytes;
  dictionary.resize(length - 1, ' ');
  const std::string version_and_length = {1, 0, static_cast<char>(length), static_cast<char>(length >> 8)};
  return strf("{}{}{}\n", kMagic, version_and_length, dictionary);
}

}  // namespace gradloom::data
