#include "backends/cpu/kernels/ceilings.h"

#include <chrono>

#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "base/tensor.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/ceilings.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// Returns the flops that it did.
double multiply_and_add() {
  constexpr int kChains = 12;
  constexpr int kRounds = 2'000'000;
  volatile float opaque = 0.5F;  // so that the compiler can neither foresee the result nor drop it
  const Vec half = splat(opaque);
  Vec sums[kChains];
  for (Vec& sum : sums) sum = splat(opaque);
  for (int round = 0; round < kRounds; ++round) {
    for (Vec& sum : sums) sum = hn::MulAdd(sum, half, half);
  }
  for (const Vec& sum : sums) opaque = hn::ReduceSum(Floats(), sum);
  return 2.0 * kLanes * kChains * kRounds;
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {
namespace {

HWY_EXPORT(multiply_and_add);

template <class Work>
double least_seconds(const Work& work) {
  std::chrono::duration<double> least = std::chrono::duration<double>::max();
  for (int attempt = 0; attempt < 5; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    work();
    least = std::min<std::chrono::duration<double>>(least, std::chrono::steady_clock::now() - start);
  }
  return least.count();
}

}  // namespace

double measure_peak_flops() {
  const double each = HWY_DYNAMIC_DISPATCH(multiply_and_add)();
  return each * thread_count() /
         least_seconds([] { parallel(thread_count(), [](int, int) { HWY_DYNAMIC_DISPATCH(multiply_and_add)(); }); });
}

double measure_peak_bytes() {
  Tensor array = zeros({DType::kF32, {int64_t{1} << 26}});
  const ScalarLoop round = vector_loop(ScalarOp::kRound, DType::kF32, DType::kF32);
  return 2 * static_cast<double>(array.bytes()) / least_seconds([&] {
           parallel_for(array.size(), 1, [&](int64_t begin, int64_t end, int) {
             round(array.data<float>() + begin, array.data<float>() + begin, nullptr, nullptr, end - begin);
           });
         });
}

}  // namespace gradloom::cpu
#endif
