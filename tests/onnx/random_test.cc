#include <cmath>

#include "runs.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;

std::vector<double> draws(const std::string& nodes, const Tensors& inputs = {}) {
  return to_doubles(outputs_of(import_nodes(22, nodes, inputs))[0]);
}

double moment(const std::vector<double>& values, double center, int power) {
  double sum = 0;
  for (const double value : values) sum += std::pow(value - center, power);
  return sum / static_cast<double>(values.size());
}

// The tolerances in this file are about four standard errors.
TEST(RandomUniform, FillsItsInterval) {
  for (const int dtype : {1, 11}) {
    const std::vector<double> values =
        draws(strf("y = RandomUniform<shape = [10000], low = 2.0, high = 5.0, dtype = {}>()", dtype));
    EXPECT_THAT(values, testing::Each(testing::AllOf(testing::Ge(2), testing::Le(5))));
    EXPECT_NEAR(moment(values, 0, 1), 3.5, 0.035);
    EXPECT_NEAR(moment(values, 3.5, 2), 0.75, 0.03);
  }
}

TEST(RandomNormal, HasTheMomentsOfANormalDistribution) {
  const std::vector<double> values =
      draws("y = RandomNormalLike<mean = 1.0, scale = 2.0>(a)", {zeros({DType::kF16, {10000}})});
  EXPECT_NEAR(moment(values, 0, 1), 1, 0.08);
  EXPECT_NEAR(moment(values, 1, 2), 4, 0.23);
  EXPECT_NEAR(moment(values, 1, 4), 48, 6.3);
}

TEST(Random, DiffersByNodeSeedAndKey) {
  const Tensors x = {zeros({DType::kF32, {4}})};
  const std::vector<double> first = draws("y = RandomUniformLike(a)", x);
  EXPECT_EQ(first, draws("y = RandomUniformLike(a)", x));
  EXPECT_NE(first, draws("other = RandomUniformLike(a) y = Identity(other)", x));
  EXPECT_NE(first, draws("y = RandomUniformLike<seed = 1.0>(a)", x));
  ImportedCase next_step = import_nodes(22, "y = RandomUniformLike(a)", x);
  next_step.inputs.back() = filled({DType::kU64, {}}, 1);
  EXPECT_NE(first, to_doubles(outputs_of(next_step)[0]));
}

TEST(Bernoulli, IsOneWithTheGivenProbability) {
  const auto share = [](double p) {
    return moment(draws("y = Bernoulli(a)", {filled({DType::kF32, {10000}}, p)}), 0, 1);
  };
  EXPECT_EQ(share(0), 0);
  EXPECT_NEAR(share(0.2), 0.2, 0.016);
  EXPECT_EQ(share(1), 1);
}

TEST(Multinomial, FollowsUnnormalisedLogProbabilities) {
  const double never = -std::numeric_limits<double>::infinity();
  const char* node = "y = Multinomial<sample_size = 10000>(a)";
  const std::vector<double> classes = draws(node, {floats({1, 4}, {never, 1000, 1000 + std::log(3), never})});
  EXPECT_THAT(classes, testing::Each(testing::AnyOf(1, 2)));
  EXPECT_NEAR(moment(classes, 0, 1), 1.75, 0.018);
  EXPECT_THAT(failure_of_nodes(22, node, {floats({1, 2}, {never, never})}), HasSubstr("out of range"));
}

}  // namespace
}  // namespace gradloom::test
