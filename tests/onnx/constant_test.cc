#include <fstream>

#include "onnx/format/file.h"
#include "runs.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;

TEST(Constant, TakesEachFormOfValue) {
  EXPECT_TRUE(gives(import_nodes(13, "y = Constant<value_float = 1.5>()", {}), {floats({}, {1.5})}));
  EXPECT_TRUE(gives(import_nodes(13, "y = Constant<value_floats = [1.0, 2.0]>()", {}), {floats({2}, {1, 2})}));
  EXPECT_TRUE(gives(import_nodes(13, "y = Constant<value_ints = [3, 4]>()", {}), {integers({2}, {3, 4})}));
  EXPECT_EQ(to_ints(outputs_of(import_nodes(13, "y = Constant<value_int = 9007199254740993>()", {}))[0]),
            Ints{9007199254740993});
  EXPECT_THAT(failure_of_nodes(13, R"(y = Constant<value_string = "a">())", {}), HasSubstr("strings"));
}

// ONNX's text syntax has no sparse tensors, so these write protobuf's wire format, for numbers below 128.
std::string tag(int field, int kind) {
  const int code = field * 8 + kind;
  return code < 128 ? std::string{static_cast<char>(code)} : std::string{static_cast<char>(code | 128), 1};
}
std::string field(int number, int64_t value) { return tag(number, 0) + static_cast<char>(value); }
std::string field(int number, const std::string& bytes) {
  return tag(number, 2) + static_cast<char>(bytes.size()) + bytes;
}

std::string int64_tensor(const Shape& shape, const Ints& values) {
  std::string bytes = field(2, onnx::code_of(DType::kI64));
  for (const int64_t length : shape) bytes += field(1, length);
  for (const int64_t value : values) bytes += field(7, value);
  return bytes;
}

// A 2x2 matrix with 8 and 9 at these indices.
ImportedCase sparse_constant(const Shape& shape, const Ints& indices) {
  const std::string sparse =
      field(1, int64_tensor({2}, {8, 9})) + field(2, int64_tensor(shape, indices)) + field(3, 2) + field(3, 2);
  const std::string attribute = field(1, "sparse_value") + field(20, 11) + field(22, sparse);
  const std::string node = field(2, "y") + field(4, "Constant") + field(5, attribute);
  const std::string path = testing::TempDir() + "sparse_constant.onnx";
  std::ofstream(path, std::ios::binary) << field(1, 8) + field(8, field(2, 13)) +
                                               field(7, field(1, node) + field(12, field(1, "y")));
  return import_case(onnx::read_model(path), {});
}

TEST(Constant, FillsInASparseValue) {
  EXPECT_TRUE(gives(sparse_constant({2}, {1, 2}), {integers({2, 2}, {0, 8, 9, 0})}));
  EXPECT_TRUE(gives(sparse_constant({2, 2}, {0, 1, 1, 0}), {integers({2, 2}, {0, 8, 9, 0})}));
  EXPECT_THAT([] { sparse_constant({2, 2}, {0, 2, 1, 0}); }, testing::ThrowsMessage<Error>(HasSubstr("out of range")));
}

TEST(ConstantOfShape, RefusesAnImpossibleShape) {
  EXPECT_THAT(failure_of_nodes(13, "y = ConstantOfShape(a)", {integers({1}, {-2})}), HasSubstr("negative"));
  EXPECT_THAT(failure_of_nodes(13, "y = ConstantOfShape(a)", {integers({1}, {INT64_MAX})}), HasSubstr("limit"));
}

TEST(Range, IsExactForLargeIntegers) {
  const auto bounds = [](int64_t start, int64_t limit, int64_t delta) {
    return Tensors{integers({}, {start}), integers({}, {limit}), integers({}, {delta})};
  };
  const char* range = "y = Range(a, b, c)";
  EXPECT_EQ(to_ints(outputs_of(import_nodes(11, range, bounds(INT64_MAX - 3, INT64_MAX, 2)))[0]),
            (Ints{INT64_MAX - 3, INT64_MAX - 1}));
  EXPECT_TRUE(gives(import_nodes(11, range, bounds(1, 5, -1)), {integers({0}, {})}));
  EXPECT_THAT(failure_of_nodes(11, range, bounds(1, 5, 0)), HasSubstr("delta is 0"));
  EXPECT_THAT(failure_of_nodes(11, range, bounds(INT64_MIN, INT64_MAX, 1)), HasSubstr("limit"));
}

TEST(OneHot, CountsNegativeIndicesFromTheEndSinceOpset11) {
  const Tensors inputs = {integers({2}, {-1, 2}), integers({}, {2}), floats({2}, {5, 7})};
  EXPECT_TRUE(gives(import_nodes(9, "y = OneHot(a, b, c)", inputs), {floats({2, 2}, {5, 5, 5, 5})}));
  EXPECT_TRUE(gives(import_nodes(11, "y = OneHot(a, b, c)", inputs), {floats({2, 2}, {5, 7, 5, 5})}));
}

}  // namespace
}  // namespace gradloom::test
