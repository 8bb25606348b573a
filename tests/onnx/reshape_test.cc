#include "runs.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;

TEST(Squeeze, TakesItsAxesFromAnAttributeBeforeOpset13) {
  const Tensors x = {floats({1, 2, 1}, {1, 2})};
  EXPECT_TRUE(gives(import_nodes(11, "y = Squeeze<axes = [-1]>(a)", x), {floats({1, 2}, {1, 2})}));
  EXPECT_TRUE(gives(import_nodes(7, "y = Squeeze(a)", x), {floats({2}, {1, 2})}));
  EXPECT_TRUE(gives(import_nodes(11, "y = Unsqueeze<axes = [-1, 0]>(a)", x), {floats({1, 1, 2, 1, 1}, {1, 2})}));
}

TEST(Tile, SumsTheGradientOfItsCopies) {
  const ImportedCase tiled = import_nodes(13, "y = Tile(a, b)", {floats({1, 2}, {1, 2}), integers({2}, {1, 3})});
  EXPECT_TRUE(gives(tiled, {floats({1, 6}, {1, 2, 1, 2, 1, 2})}));
  EXPECT_TRUE(has_gradients(tiled, {floats({1, 2}, {3, 3})}));
}

TEST(Shape, DoesNotFixTheValuesThatItMeasures) {
  const ImportedCase imported =
      import_nodes(13, "s = Shape(a) y = Reshape(b, s)", {floats({2, 1}, {1, 2}), floats({2}, {3, 4})});
  EXPECT_TRUE(has_gradients(imported, {floats({2, 1}, {0, 0}), floats({2}, {1, 1})}));
}

TEST(Reshape, RefusesMalformedNodes) {
  const auto failure = [](const char* node, const Ints& list) {
    return failure_of_nodes(14, node, {zeros({DType::kF32, {1, 4, 2, 2}}), integers({std::ssize(list)}, list)});
  };
  EXPECT_THAT(failure("y = Reshape(a, b)", {-1, -1}), HasSubstr("negative"));
  EXPECT_THAT(failure("y = Reshape(a, b)", {-1, 3}), HasSubstr("cannot be reshaped"));
  EXPECT_THAT(failure("y = Reshape<allowzero = 1>(a, b)", {-1, 0}), HasSubstr("cannot be reshaped"));
  EXPECT_THAT(failure("y = Squeeze(a, b)", {1}), HasSubstr("not of length 1"));
  EXPECT_THAT(failure("y = Unsqueeze(a, b)", {1, 1}), HasSubstr("distinct"));
  EXPECT_THAT(failure("y = Tile(a, b)", {1, INT64_MAX, 1, 1}), HasSubstr("limit"));
  EXPECT_THAT(failure("y = Transpose<perm = [0, 0, 1, 9]>(a)", {}), HasSubstr("no permutation"));
  EXPECT_THAT(failure("y = DepthToSpace<blocksize = 0>(a)", {}), HasSubstr("blocksize"));
  EXPECT_THAT(failure("y = SpaceToDepth<blocksize = 3>(a)", {}), HasSubstr("does not divide"));
}

}  // namespace
}  // namespace gradloom::test
