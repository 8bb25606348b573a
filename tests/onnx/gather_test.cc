#include "runs.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;

Tensor table() { return floats({4, 2}, {0, 1, 2, 3, 4, 5, 6, 7}); }

TEST(Gather, AddsTheGradientsOfARepeatedRow) {
  const ImportedCase rows = import_nodes(13, "y = Gather(a, b)", {table(), integers({3}, {1, 1, -1})});
  EXPECT_TRUE(gives(rows, {floats({3, 2}, {2, 3, 2, 3, 6, 7})}));
  EXPECT_TRUE(has_gradients(rows, {floats({4, 2}, {0, 0, 2, 2, 0, 0, 1, 1})}));
}

// Each of these would be a valid position in the flattened table.
TEST(Indexing, NeverWrapsIntoAnotherRow) {
  const auto failure = [](const char* node, const Tensor& indices, const Shape& updates = {}) {
    return failure_of_nodes(24, node, {table(), indices, zeros({DType::kF32, updates})});
  };
  const auto is_out_of_range = HasSubstr("out of range");
  EXPECT_THAT(failure("y = Gather<axis = 1>(a, b)", integers({}, {2})), is_out_of_range);
  EXPECT_THAT(failure("y = GatherElements<axis = 1>(a, b)", integers({1, 1}, {2})), is_out_of_range);
  EXPECT_THAT(failure("y = GatherND(a, b)", integers({2}, {1, -3})), is_out_of_range);
  EXPECT_THAT(failure("y = GatherND<batch_dims = 1>(a, b)", integers({4, 1}, {2, 0, 0, 0})), is_out_of_range);
  EXPECT_THAT(failure("y = ScatterElements<axis = 1>(a, b, c)", integers({1, 1}, {2}), {1, 1}), is_out_of_range);
  EXPECT_THAT(failure("y = ScatterND(a, b, c)", integers({2}, {0, 2})), is_out_of_range);
  for (const int64_t outside : {-1, 2}) {
    EXPECT_THAT(failure("y = TensorScatter<axis = 1>(a, c, b)", integers({4}, {outside, 0, 0, 0}), {4, 1}),
                is_out_of_range);
  }
  for (const int64_t outside : {-1, 5}) {
    EXPECT_THAT(failure("y = ReverseSequence(a, b)", integers({2}, {outside, 1})), is_out_of_range);
  }
}

TEST(GatherND, RefusesTuplesThatDoNotFit) {
  EXPECT_THAT(failure_of_nodes(13, "y = GatherND(a, b)", {table(), integers({3}, {0, 0, 0})}), HasSubstr("do not fit"));
  EXPECT_THAT(failure_of_nodes(13, "y = GatherND(a, b)", {table(), integers({}, {0})}), HasSubstr("do not fit"));
}

TEST(ScatterElements, GivesAProductItsGradientThroughAZero) {
  const ImportedCase product = import_nodes(18, R"(y = ScatterElements<reduction = "mul">(a, b, c))",
                                            {floats({2}, {2, 5}), integers({2}, {0, 0}), floats({2}, {0, 3})});
  EXPECT_TRUE(gives(product, {floats({2}, {0, 5})}));
  EXPECT_TRUE(has_gradients(product, {floats({2}, {0, 1}), floats({2}, {6, 0})}));
}

TEST(ScatterND, AddsBoolsByOr) {
  const auto bools = [](const Ints& values) { return from_ints({DType::kBool, {2}}, values); };
  EXPECT_TRUE(gives(import_nodes(18, R"(y = ScatterND<reduction = "add">(a, b, c))",
                                 {bools({1, 0}), integers({2, 1}, {0, 0}), bools({1, 0})}),
                    {bools({1, 0})}));
}

}  // namespace
}  // namespace gradloom::test
