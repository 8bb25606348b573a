// Several elementwise steps in one pass. The value in hand stays in vector registers, a few hundred elements at a time,
// and each instruction combines it with memory. Every step rounds as a pass of its own would.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/scalar_op.h"

namespace gradloom::cpu {

class RegisterRun {
 public:
  // Values have numbers, which index the addresses that `run` is given.
  struct Argument {
    int value;
    DType dtype;
    bool is_uniform;  // all its elements are equal, so only the first few are read
    bool is_stream;   // it goes on in memory, beyond the elements of one call
  };
  struct Step {
    ScalarOp op;
    std::vector<Argument> arguments;
    Argument result;
  };

  static constexpr size_t kMostSteps = 24;
  // Whether a run can hold a step whose last argument and result are of these types.
  static bool can_hold(ScalarOp op, DType argument, DType result);

  // Only the results in `kept` are written to their addresses. Those must include all that are 16-bit floats.
  RegisterRun(std::span<const Step> steps, const std::vector<int>& kept);
  void run(const std::byte* const* addresses, int64_t count) const;

  enum class Code : std::uint8_t {
    // clang-format off
    kPrefetch,
    kLoad, kLoadBools, kLoadBf16, kLoadF16, kStore, kStoreBools, kStoreBf16, kStoreF16,
    kAdd, kSub, kSubFrom, kMul, kDiv, kDivInto, kMax, kMin, kSquare, kSqrt, kNeg, kAbs, kRelu,
    kEqual, kLess, kLessEqual, kGreater, kGreaterEqual, kAnd, kOr, kNot, kToFloat,
    kClamp, kSelect, kKeepIf, kKeepUnless,
    // clang-format on
  };
  // A value, or else a spill: one block of registers, in which a bool fills a whole lane.
  struct Place {
    std::int16_t index = 0;
    std::uint8_t width = 0;  // the bytes from one element to the next, or 0 if every block reads the same
    bool is_spill = true;
  };
  struct Instruction {
    Code code;
    Place first, second;
  };
  static constexpr int kMostSpills = 3 * kMostSteps;

 private:
  std::vector<Instruction> instructions_;
};

}  // namespace gradloom::cpu
