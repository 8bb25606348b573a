// Prints this machine's fp32 multiply-add peak in GFLOP/s.
#include <omp.h>

#include <algorithm>
#include <array>
#include <cstdio>

namespace {

#ifdef __AVX512F__
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kChains = 12;  // independent ones, enough to hide the latency
constexpr int kRounds = 20'000'000;
constexpr int kTrials = 15;

using Vector = float __attribute__((vector_size(4 * kLanes)));

void multiply_add() {
  volatile float opaque = 0.999F;  // keeps the work from being optimised away
  const Vector factor = Vector{} + opaque;
  std::array<Vector, kChains> chains = {};
  for (Vector& chain : chains) chain += opaque;
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (Vector& chain : chains) chain = chain * factor + factor;
  }
  Vector sum = {};
  for (const Vector& chain : chains) sum += chain;
  for (int lane = 0; lane < kLanes; ++lane) opaque = opaque + sum[lane];
}

}  // namespace

int main() {
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const double start = omp_get_wtime();
#pragma omp parallel
    multiply_add();
    best = std::max(best, 2e-9 * kLanes * kChains * kRounds * omp_get_max_threads() / (omp_get_wtime() - start));
  }
  std::printf("%.1f\n", best);
}
