#include "backends/cpu/kernels/tile_program.h"

#include "harness.h"

namespace gradloom::cpu {
namespace {

constexpr int64_t kSize = 2500;

// Two arrays and a scalar, and then random arithmetic, mostly on the latest value. It may repeat itself.
TileProgram random_program(std::uint64_t seed) {
  std::uint64_t draws = 0;
  const auto below = [&](size_t count) { return static_cast<int>(random_bits(seed, draws++) % count); };
  TileProgram program = {.size = kSize, .fold = Fold::of({kSize}, {0})};
  for (int operand = 0; operand < 3; ++operand) {
    program.steps.push_back({.kind = TileStep::Kind::kLoad,
                             .operand = operand,
                             .layout = Strided({{kSize}, {operand < 2 ? 1 : 0}}, sizeof(float))});
  }
  constexpr ScalarOp kOps[] = {ScalarOp::kAdd, ScalarOp::kSub, ScalarOp::kMul, ScalarOp::kMul};
  for (int latest = 2; latest < 10; ++latest) {
    TileStep step = {.op = kOps[below(4)], .arguments = {below(3), below(latest + 1)}};
    if (below(3) > 0) step.arguments[below(2)] = latest;
    program.steps.push_back(latest > 2 && below(6) == 0 ? program.steps.back() : step);
  }
  program.steps.back().result = 0;
  program.steps[3 + below(7)].result = 1;
  program.reductions.push_back({3 + below(8), ScalarOp::kAdd, 2});
  return program;
}

std::vector<std::vector<float>> results_of(const TileProgram& program) {
  std::vector<float> a = uniform_floats(kSize, 1), b = uniform_floats(kSize, 2), scalar = {0.3F};
  std::vector<std::vector<float>> results = {std::vector<float>(kSize), std::vector<float>(kSize), {0}};
  void* const operands[] = {a.data(), b.data(), scalar.data()};
  void* const targets[] = {results[0].data(), results[1].data(), results[2].data()};
  const TileKernel kernel(program);
  kernel.run(operands, targets, Poisoned::bytes(kernel.scratch_bytes()).data());
  return results;
}

TEST(TileProgram, ShorteningSavesPassesAndChangesNoBit) {
  size_t saved = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const TileProgram program = random_program(seed);
    saved += program.steps.size() - shortened(program).steps.size();
    on_every_target([&] { EXPECT_TRUE(results_of(shortened(program)) == results_of(program)) << "seed " << seed; });
  }
  EXPECT_GT(saved, 200);
}

}  // namespace
}  // namespace gradloom::cpu
