#include "data/array_file.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zip.h>
#include <zlib.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "base/tensor.h"
#include "store/safetensors.h"

namespace gradloom::data {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string npy_with_header(const std::string& header, const std::string& elements, char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return "\x93NUMPY"s + version + '\0' + length + header + elements;
}

std::string npy(const std::string& description, const std::string& shape, const std::string& elements) {
  return npy_with_header(strf("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}\n", description, shape),
                         elements);
}

std::string six_bytes() { return npy("'|u1'", "(2, 3)", "abcdef"); }

MATCHER_P3(holds, dtype, shape, values, "") {
  *result_listener << to_string(type_of(arg)) << " " << join(to_doubles(arg));
  return identical(arg, from_ints({dtype, shape}, values));
}

class ArrayFile : public testing::Test {
 protected:
  ArrayFile() { fs::create_directories(folder_); }
  ~ArrayFile() override { fs::remove_all(folder_); }

  std::string content() const {
    std::string bytes(fs::file_size(path_), '\0');
    std::ifstream(path_, std::ios::binary).read(bytes.data(), std::ssize(bytes));
    return bytes;
  }

  void put(const std::string& bytes) const {
    fs::remove(path_);
    std::ofstream(path_, std::ios::binary) << bytes;
  }

  Tensor array_from(const std::string& bytes) const {
    put(bytes);
    return read_array(path_);
  }

  Arrays arrays_from(const std::string& bytes) const {
    put(bytes);
    return read_arrays(path_);
  }

  std::string gzipped(const std::string& bytes) const {
    gzFile file = gzopen(path_.c_str(), "wb");
    gzfwrite(bytes.data(), 1, bytes.size(), file);
    gzclose(file);
    return content();
  }

  std::string zipped(const std::map<std::string, std::string>& members, int method = ZIP_CM_STORE) const {
    zip_t* archive = zip_open(path_.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
    for (const auto& [name, bytes] : members) {
      zip_source_t* source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
      zip_set_file_compression(archive, zip_file_add(archive, name.c_str(), source, 0), method, 0);
    }
    zip_close(archive);
    return content();
  }

  auto refuses_with(const std::string& words) const {
    return ThrowsMessage<Error>(AllOf(HasSubstr(path_), HasSubstr(words)));
  }
  void expect_array_refused(const std::string& bytes, const std::string& words) const {
    EXPECT_THAT([&] { array_from(bytes); }, refuses_with(words));
  }
  void expect_arrays_refused(const std::string& bytes, const std::string& words) const {
    EXPECT_THAT([&] { arrays_from(bytes); }, refuses_with(words));
  }

  fs::path folder_ = fs::temp_directory_path() / strf("gradloom-data-{}", getpid());
  std::string path_ = folder_ / "file";
};

TEST_F(ArrayFile, ReadsEveryNpyVersionAndSpelling) {
  const std::string header = R"({"shape":(2L,),"fortran_order":False,"descr":"<i2"})";
  for (const char version : {1, 2, 3}) {
    EXPECT_THAT(array_from(npy_with_header(header, "\1\0\xfe\xff"s, version)),
                holds(DType::kI16, Shape{2}, Ints{1, -2}));
  }
  expect_array_refused(npy_with_header(header, "", 4), "version 4");
}

TEST_F(ArrayFile, ReadsBigEndianAndFortranOrder) {
  EXPECT_THAT(array_from(npy("'>f4'", "()", "\x40\x40\0\0"s)), holds(DType::kF32, Shape{}, Ints{3}));
  const std::string header = "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3, 2)}";
  EXPECT_THAT(array_from(npy_with_header(header, {0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11})),
              holds(DType::kU8, Shape{2, 3, 2}, iota(0, 12)));
}

TEST_F(ArrayFile, NormalizesBools) {
  EXPECT_THAT(array_from(npy("'|b1'", "(3,)", "\0\2\xff"s)), holds(DType::kBool, Shape{3}, Ints{0, 1, 1}));
}

TEST_F(ArrayFile, ReadsIdxPlainOrGzipped) {
  const std::string idx = {0, 0, 0x0b, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 0, 3};
  EXPECT_THAT(array_from(idx), holds(DType::kI16, Shape{1, 2}, Ints{258, 3}));
  EXPECT_THAT(array_from(gzipped(idx)), holds(DType::kI16, Shape{1, 2}, Ints{258, 3}));
}

TEST_F(ArrayFile, ReadsWhatDeflateShrinksMost) {
  const std::string file = npy("'|u1'", "(4000000,)", std::string(4000000, '\0'));
  const Tensor expected = zeros({DType::kU8, {4000000}});
  EXPECT_TRUE(identical(array_from(gzipped(file)), expected));
  EXPECT_TRUE(identical(arrays_from(zipped({{"x.npy", file}}, ZIP_CM_DEFLATE)).at("x"), expected));
}

TEST_F(ArrayFile, RefusesElementsThatAreNotNumbers) {
  expect_array_refused(npy("'|O'", "(1,)", ""), "Python objects");
  expect_array_refused(npy("'<U3'", "(1,)", ""), "strings");
  expect_array_refused(npy("'<c8'", "(1,)", ""), "complex");
  expect_array_refused(npy("'<f16'", "(1,)", ""), "long doubles");
  expect_array_refused(npy("'<M8[s]'", "(1,)", ""), "M8[s]");
  expect_array_refused(npy("[('a', '<f4')]", "(1,)", ""), "structured");
  expect_arrays_refused(zipped({{"labels.npy", npy("'|S2'", "(1,)", "ab")}}), "array 'labels': found strings");
}

TEST_F(ArrayFile, RefusesWhatIsNotAnArrayFile) {
  EXPECT_THAT([&] { read_array(path_); }, refuses_with("No such file"));
  fs::create_directory(path_);
  EXPECT_THAT([&] { read_arrays(path_); }, refuses_with("a folder"));
  expect_array_refused("", "an empty file");
  expect_array_refused("<html>", "<htm");
  expect_arrays_refused("<html>", "expected an .npz");
  expect_arrays_refused(zipped({{"notes.txt", "hello"}}), "notes.txt");
  expect_arrays_refused(zipped({{"x", six_bytes()}, {"x.npy", six_bytes()}}), "two arrays named 'x'");
}

TEST_F(ArrayFile, NamesTheRightFormOfTheOption) {
  expect_array_refused(zipped({{"x.npy", six_bytes()}}), "--data FILE");
  expect_arrays_refused(six_bytes(), "--data NAME=FILE");
}

TEST_F(ArrayFile, RefusesAHeaderThatDisagreesWithTheContent) {
  const std::string terabytes = npy("'<f8'", "(1000000, 1000000)", "abc");
  expect_array_refused(terabytes, "found 3 bytes of elements, expected 8000000000000");
  expect_array_refused(gzipped(terabytes), "found 3 bytes");
  expect_arrays_refused(zipped({{"x.npy", terabytes}}, ZIP_CM_DEFLATE), "found 3 bytes");
  expect_array_refused(six_bytes() + "g", "found 7 bytes");
  expect_array_refused(npy("'|u1'", "(4294967296, 4294967296)", ""), "limit");
  expect_array_refused(npy("'|u1'", "(-1,)", ""), "negative");
  expect_array_refused(npy("'|u1'", "(two,)", ""), "'shape'");
  expect_array_refused("\x93NUMPY\2\0\xff\xff\xff\xff"s, "a header of 4294967295 bytes");
}

TEST_F(ArrayFile, RefusesABadChecksum) {
  std::string gzip = gzipped(six_bytes());
  gzip[gzip.size() - 8] ^= 1;
  expect_array_refused(gzip, "checksum");
  std::string zip = zipped({{"x.npy", six_bytes()}});
  zip[zip.find("abcdef")] ^= 1;
  expect_arrays_refused(zip, "CRC");
}

TEST_F(ArrayFile, RefusesAFileCutAnywhere) {
  for (const std::string& whole : {six_bytes(), gzipped(six_bytes()), "\0\0\x08\1\0\0\0\2ab"s}) {
    for (size_t length = 0; length < whole.size(); ++length) expect_array_refused(whole.substr(0, length), "save");
  }
  const std::string zip = zipped({{"x.npy", six_bytes()}});
  for (size_t length = 0; length < zip.size(); ++length) expect_arrays_refused(zip.substr(0, length), "save");
}

TEST_F(ArrayFile, DamageToAnArchiveNeverChangesElementsUnnoticed) {
  const Tensor expected = array_from(six_bytes());
  const std::string whole = zipped({{"x.npy", six_bytes()}}, ZIP_CM_DEFLATE);
  for (size_t position = 0; position < whole.size(); ++position) {
    std::string damaged = whole;
    damaged[position] ^= 0x55;
    try {
      for (const auto& [name, array] : arrays_from(damaged)) EXPECT_TRUE(identical(array, expected)) << position;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr(path_));
    }
  }
}

TEST_F(ArrayFile, EveryTypeShapeAndNameSurvivesARoundTrip) {
  Arrays written = {{"", filled({}, 7)}, {"/größe/", zeros({DType::kI8, {2, 0}})}, {"../a.npy", Tensor()}};
  for (int i = 0; i <= static_cast<int>(DType::kF64); ++i) {
    const auto dtype = static_cast<DType>(i);
    written[strf("layer/{}:0", dtype)] = from_ints({dtype, {2, 3}}, iota(-2, 4));
  }
  write_arrays(path_, written);
  const Arrays read = read_arrays(path_);
  ASSERT_EQ(read.size(), written.size());
  for (const auto& [name, array] : written) {
    const DType dtype = array.dtype() == DType::kBF16 ? DType::kF32 : array.dtype();
    EXPECT_TRUE(identical(read.at(name), converted(array, dtype))) << name;
  }
}

TEST_F(ArrayFile, SafetensorsSurviveARoundTrip) {
  Safetensors written = {{{"large", filled({DType::kF32, {kResidentBytes}}, 3)}, {"none", Tensor()}}, {{"a", "ß"}}};
  for (int i = 0; i <= static_cast<int>(DType::kF64); ++i) {
    written.arrays[std::to_string(i)] = from_ints({static_cast<DType>(i), {3}}, iota(-1, 2));
  }
  write_safetensors(path_, written);
  const Safetensors read = read_safetensors(path_);
  EXPECT_EQ(read.metadata, written.metadata);
  ASSERT_EQ(read_arrays(path_).size(), written.arrays.size());
  for (const auto& [name, array] : written.arrays) EXPECT_TRUE(identical(read.arrays.at(name), array)) << name;
}

TEST_F(ArrayFile, RefusesSafetensorsWhoseHeaderIsWrong) {
  const auto file = [](const std::string& entry, const std::string& more = "") {
    const std::string header = R"({"x":{"dtype":)" + entry + "}" + more + "}";
    return static_cast<char>(header.size()) + std::string(7, '\0') + header + "ab";
  };
  const std::string good = R"("U8","shape":[2],"data_offsets":[0,2])";
  EXPECT_THAT(arrays_from(file(good)).at("x"), holds(DType::kU8, Shape{2}, Ints{'a', 'b'}));
  expect_arrays_refused(file(good) + "c", "found 3 bytes");
  expect_arrays_refused(file(good).substr(0, 20), "a safetensors header of");
  expect_arrays_refused(file(good, R"(,"x":{})"), "two tensors named 'x'");
  expect_arrays_refused(file(good, R"(,"y":{"dtype":)" + good + "}"), "expected them to start at 2");
  expect_arrays_refused(file(R"("U8","shape":[3],"data_offsets":[0,3])"), "end by 2");
  expect_arrays_refused(file(R"("U8","shape":[3],"data_offsets":[0,2])"), "tensor 'x': found 2 bytes");
  expect_arrays_refused(file(R"("U8","shape":[2],"data_offsets":[-2,0])"), "whole numbers");
  expect_arrays_refused(file(R"("F8_E4M3","shape":[2],"data_offsets":[0,2])"), "F8_E4M3");
  expect_arrays_refused(file("7,"), "invalid");
}

TEST_F(ArrayFile, NoticesALargeFileThatShrinksWhileInUse) {
  put(npy("'|u1'", "(2000000,)", std::string(2000000, 'a')));
  const StoredArray array = open_array(path_);
  fs::resize_file(path_, 1000);
  std::uint8_t last = 0;
  EXPECT_THAT([&] { array.read(1999999, 1, DType::kU8, &last); }, refuses_with("shorter"));
}

TEST_F(ArrayFile, WritesAnArchiveOfNoArrays) {
  write_arrays(path_, {});
  EXPECT_TRUE(read_arrays(path_).empty());
}

TEST_F(ArrayFile, WritesAFixedDateInPlaceOfTheClock) {
  write_arrays(path_, {{"x", filled({}, 1)}});
  EXPECT_EQ(content().substr(10, 4), "\0\0\x21\0"s);
}

TEST_F(ArrayFile, AFailedWriteLeavesTheOldFileAndNothingElse) {
  put("old");
  rlimit usual;
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight = {1 << 16, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  EXPECT_THAT([&] { write_arrays(path_, {{"x", zeros({DType::kF32, {1 << 16}})}}); }, refuses_with("too large"));
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(content(), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
}

}  // namespace
}  // namespace gradloom::data
