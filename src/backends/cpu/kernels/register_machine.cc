// Runs a RegisterRun's instructions. The branch to each costs little beside its work on a whole block of vectors.
#include <cmath>

#include "backends/cpu/kernels/register_run.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/register_machine.cc"
#include "backends/cpu/kernels/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

using Code = RegisterRun::Code;
using Instructions = std::span<const RegisterRun::Instruction>;

constexpr int kBlockVectors = kVectorRegisters / 2;
constexpr int64_t kBytesAhead = 4096;

HWY_INLINE Vec as_lanes(Mask mask) { return hn::VecFromMask(Floats(), mask); }
HWY_INLINE Mask as_mask(Vec lanes) { return hn::MaskFromVec(lanes); }

// A number, because the address may lie past the end of a buffer, where a prefetch does no harm but a pointer may not
// go.
HWY_INLINE void prefetch_after(const void* memory, int64_t bytes) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(memory) + bytes));  // NOLINT(*-int-to-ptr)
}

// For bounds that are not NaN.
HWY_INLINE Vec at_least(Vec x, Vec low) { return hn::IfThenElse(hn::Le(x, low), low, x); }
HWY_INLINE Vec at_most(Vec x, Vec high) { return hn::IfThenElse(hn::Ge(x, high), high, x); }

HWY_INLINE auto moved(auto at, int vectors) {
  at.begin += vectors * kLanes;
  return at;
}

// The elements [begin, end), in blocks that have a vector for each of kIndex. `first` is the first of a block's. The
// vectors are the parameters `hand`, since a compiler would keep an array in memory.
template <class At, int... kIndex>
HWY_INLINE void run_in_hand(Instructions instructions, const std::byte* const* addresses, int64_t begin, int64_t end,
                            At first, float* spills, std::integer_sequence<int, kIndex...> /*indices*/, auto... hand) {
  for (; begin < end; begin += sizeof...(kIndex) * kLanes) {
    const auto address = [&](RegisterRun::Place place) HWY_ATTR -> void* {
      if (place.is_spill) return spills + place.index * kBlockVectors * kLanes;
      return const_cast<std::byte*>(addresses[place.index]) + begin * place.width;  // NOLINT(*-const-cast)
    };
    for (const auto& [code, first_place, second_place] : instructions) {
      void* const memory = address(first_place);
      auto* const a = static_cast<float*>(memory);
      const auto* b = code >= Code::kClamp ? static_cast<const float*>(address(second_place)) : nullptr;
#define GRADLOOM_SET(...)                                                     \
  ((hand = [&]([[maybe_unused]] Vec x, [[maybe_unused]] At at)                \
               HWY_ATTR { return __VA_ARGS__; }(hand, moved(first, kIndex))), \
   ...);                                                                      \
  break
#define GRADLOOM_STORE(...) GRADLOOM_SET((__VA_ARGS__), x)
      switch (code) {
        case Code::kPrefetch: GRADLOOM_STORE(prefetch_after(memory, kBytesAhead + at.begin * first_place.width));
        case Code::kLoad: GRADLOOM_SET(at.load(a));
        case Code::kLoadBools: GRADLOOM_SET(as_lanes(load_bools(at, memory)));
        case Code::kLoadBf16: GRADLOOM_SET(at.load(static_cast<const BFloat16*>(memory)));
        case Code::kLoadF16: GRADLOOM_SET(at.load(static_cast<const Float16*>(memory)));
        case Code::kStore: GRADLOOM_STORE(at.store(x, a));
        case Code::kStoreBools: GRADLOOM_STORE(store_bools(at, as_mask(x), memory));
        case Code::kStoreBf16: GRADLOOM_STORE(at.store(x, static_cast<BFloat16*>(memory)));
        case Code::kStoreF16: GRADLOOM_STORE(at.store(x, static_cast<Float16*>(memory)));
        case Code::kAdd: GRADLOOM_SET(hn::Add(x, at.load(a)));
        case Code::kSub: GRADLOOM_SET(hn::Sub(x, at.load(a)));
        case Code::kSubFrom: GRADLOOM_SET(hn::Sub(at.load(a), x));
        case Code::kMul: GRADLOOM_SET(hn::Mul(x, at.load(a)));
        case Code::kDiv: GRADLOOM_SET(hn::Div(x, at.load(a)));
        case Code::kDivInto: GRADLOOM_SET(hn::Div(at.load(a), x));
        case Code::kMax: GRADLOOM_SET(maximum(x, at.load(a)));
        case Code::kMin: GRADLOOM_SET(minimum(x, at.load(a)));
        case Code::kSquare: GRADLOOM_SET(hn::Mul(x, x));
        case Code::kSqrt: GRADLOOM_SET(hn::Sqrt(x));
        case Code::kNeg: GRADLOOM_SET(hn::Neg(x));
        case Code::kAbs: GRADLOOM_SET(hn::Abs(x));
        case Code::kRelu: GRADLOOM_SET(hn::IfThenZeroElse(hn::Le(x, splat(0)), x));
        case Code::kEqual: GRADLOOM_SET(as_lanes(hn::Eq(x, at.load(a))));
        case Code::kLess: GRADLOOM_SET(as_lanes(hn::Lt(x, at.load(a))));
        case Code::kLessEqual: GRADLOOM_SET(as_lanes(hn::Le(x, at.load(a))));
        case Code::kGreater: GRADLOOM_SET(as_lanes(hn::Gt(x, at.load(a))));
        case Code::kGreaterEqual: GRADLOOM_SET(as_lanes(hn::Ge(x, at.load(a))));
        case Code::kAnd: GRADLOOM_SET(hn::And(x, at.load(a)));
        case Code::kOr: GRADLOOM_SET(hn::Or(x, at.load(a)));
        case Code::kNot: GRADLOOM_SET(hn::Not(x));
        case Code::kToFloat: GRADLOOM_SET(hn::And(x, splat(1)));
        case Code::kClamp:
          if (std::isunordered(*a, *b)) {
            GRADLOOM_SET(splat(*a + *b));
          }
          GRADLOOM_SET(at_most(at_least(x, splat(*a)), splat(*b)));
        case Code::kSelect: GRADLOOM_SET(hn::IfVecThenElse(x, at.load(a), at.load(b)));
        case Code::kKeepIf: GRADLOOM_SET(hn::IfVecThenElse(at.load(a), x, at.load(b)));
        case Code::kKeepUnless: GRADLOOM_SET(hn::IfVecThenElse(at.load(a), at.load(b), x));
      }
#undef GRADLOOM_SET
#undef GRADLOOM_STORE
    }
  }
}

template <int kVectors>
HWY_NOINLINE HWY_FLATTEN void run_blocks(Instructions instructions, const std::byte* const* addresses, int64_t begin,
                                         int64_t end, auto first, float* spills) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...> indices) HWY_ATTR {
    run_in_hand(instructions, addresses, begin, end, first, spills, indices, splat(0 * kIndex)...);
  }(std::make_integer_sequence<int, kVectors>());
}

void run_instructions(Instructions instructions, const std::byte* const* addresses, int64_t count) {
  HWY_ALIGN float spills[RegisterRun::kMostSpills * kBlockVectors * kLanes];
  constexpr int kFewVectors = 4;
  const int64_t blocks = count - count % (kBlockVectors * kLanes), few = count - count % (kFewVectors * kLanes);
  run_blocks<kBlockVectors>(instructions, addresses, 0, blocks, WholeVector{}, spills);
  if (blocks < few) run_blocks<kFewVectors>(instructions, addresses, blocks, few, WholeVector{}, spills);
  for (int64_t i = few; i < count; i += kLanes) {
    run_blocks<1>(instructions, addresses, i, i + 1, PartialVector{0, static_cast<size_t>(std::min(kLanes, count - i))},
                  spills);
  }
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(run_instructions);

void RegisterRun::run(const std::byte* const* addresses, int64_t count) const {
  HWY_DYNAMIC_DISPATCH(run_instructions)(instructions_, addresses, count);
}

}  // namespace gradloom::cpu
#endif
