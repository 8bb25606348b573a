#include "backends/cpu/kernels/tile_program.h"

#include <cstring>

#include "harness.h"

namespace gradloom::cpu {
namespace {

// Whole blocks, a few vectors and a part of one are left after the last whole tile.
constexpr int64_t kSize = 2500;
using Bytes = std::vector<std::byte>;

// Two arrays and a scalar, and then random steps, mostly on the latest value. It may repeat itself.
class RandomProgram {
 public:
  explicit RandomProgram(std::uint64_t seed) : seed_(seed) {
    for (int operand = 0; operand < 3; ++operand) {
      program.steps.push_back({.kind = TileStep::Kind::kLoad,
                               .operand = operand,
                               .layout = Strided({{kSize}, {operand < 2 ? 1 : 0}}, sizeof(float))});
    }
    add(ScalarOp::kLess, DType::kBool, {0, 2});
    for (int steps = 3 + below(40); steps > 0; --steps) grow();
    int results = 0;
    for (TileStep& step : std::span(program.steps).subspan(3)) {
      if (below(5) == 0 || &step == &program.steps.back()) step.result = results++;
    }
  }

  TileProgram program = {.size = kSize};

 private:
  int below(size_t count) { return static_cast<int>(random_bits(seed_, draws_++) % count); }

  int add(ScalarOp op, DType dtype, std::vector<int> arguments) {
    program.steps.push_back({.dtype = dtype, .op = op, .arguments = std::move(arguments)});
    return static_cast<int>(program.steps.size()) - 1;
  }

  int any_of(DType dtype) {
    std::vector<int> found;
    for (int i = 0; i < std::ssize(program.steps); ++i) {
      if (program.steps[i].dtype == dtype) found.push_back(i);
    }
    return below(2) == 0 ? found.back() : found[below(found.size())];
  }

  int grow() {
    using enum ScalarOp;
    constexpr DType kF32 = DType::kF32, kBool = DType::kBool;
    const auto one_of = [&](std::vector<ScalarOp> ops) { return ops[below(ops.size())]; };
    const int x = any_of(kF32), y = any_of(kF32), z = any_of(kF32), p = any_of(kBool), q = any_of(kBool);
    switch (below(12)) {
      case 0: return add(one_of({kEqual, kLess, kLessEqual}), kBool, {x, y});
      case 1: return add(one_of({kAnd, kOr, kXor}), kBool, {p, q});
      case 2: return below(2) == 0 ? add(kNot, kBool, {p}) : add(kConvert, kF32, {p});
      case 3: return add(kSelect, kF32, {p, x, y});
      case 4: return add(kClamp, kF32, {x, below(2) == 0 ? 2 : y, below(2) == 0 ? 2 : z});
      case 5: return add(one_of({kNeg, kAbs, kRelu, kSqrt, kFloor}), kF32, {x});
      case 6: return add(kConvert, kF32, {add(kConvert, below(2) == 0 ? DType::kBF16 : DType::kF64, {x})});
      default: return add(one_of({kAdd, kSub, kMul, kDiv, kMax, kMin}), kF32, {x, y});
    }
  }

  std::uint64_t seed_;
  std::uint64_t draws_ = 0;
};

// Each step as a pass of its own over all the elements, by the portable loops.
std::vector<Bytes> step_by_step(const TileProgram& program, void* const* operands) {
  std::vector<Bytes> values;
  for (const TileStep& step : program.steps) {
    Bytes value(kSize * size_of(step.dtype));
    const auto argument = [&](size_t i) {
      return i < step.arguments.size() ? values[step.arguments[i]].data() : nullptr;
    };
    if (step.layout) {
      step.layout->read(operands[step.operand], 0, kSize, value.data());
    } else {
      const ScalarLoop loop = scalar_loop(step.op, program.steps[step.arguments.back()].dtype, step.dtype);
      loop(value.data(), argument(0), argument(1), argument(2), kSize);
    }
    values.push_back(std::move(value));
  }
  return values;
}

// All NaNs are alike.
std::vector<std::uint64_t> bits_of(const Bytes& value, DType dtype) {
  Tensor tensor = uninitialized({dtype, {kSize}});
  std::ranges::copy(value, tensor.data());
  const Tensor wide = converted(tensor, DType::kF64);
  std::vector<std::uint64_t> bits;
  for (const double x : std::span(wide.data<double>(), kSize)) {
    bits.push_back(std::isnan(x) ? 1 : std::bit_cast<std::uint64_t>(x));
  }
  return bits;
}

TEST(TileProgram, GivesTheBitsOfItsStepsOneByOne) {
  std::vector<float> a = uniform_floats(kSize, 1), b = uniform_floats(kSize, 2), scalar = {0.3F};
  void* const operands[] = {a.data(), b.data(), scalar.data()};
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const TileProgram program = RandomProgram(seed).program;
    const std::vector<Bytes> expected = step_by_step(program, operands);
    on_every_target([&] {
      std::vector<Bytes> found(expected.size());
      std::vector<void*> results;
      for (size_t i = 0; i < found.size(); ++i) {
        if (program.steps[i].result >= 0) results.push_back((found[i] = Bytes(expected[i].size())).data());
      }
      const TileKernel kernel(without_repeats(program));
      kernel.run(operands, results.data(), Poisoned::bytes(kernel.scratch_bytes()).data());
      for (size_t i = 0; i < found.size(); ++i) {
        const DType dtype = program.steps[i].dtype;
        ASSERT_TRUE(found[i].empty() || bits_of(found[i], dtype) == bits_of(expected[i], dtype))
            << "seed " << seed << ", step " << i;
      }
    });
  }
}

}  // namespace
}  // namespace gradloom::cpu
