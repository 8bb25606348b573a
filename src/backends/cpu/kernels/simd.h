// Highway, set up for the kernels. A file that is compiled once for each instruction set names itself first:
//
//   #define HWY_TARGET_INCLUDE "backends/cpu/kernels/softmax.cc"
//   #include "backends/cpu/kernels/simd.h"
//
// There is no include guard, because Highway reads this again for each target.

// Each target costs a compilation of every kernel, so only those that are faster on floats remain: SSE2, AVX2 and
// AVX-512 on x86, and NEON on Arm. Vectors whose length is unknown until run time cannot be kept in arrays.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS                                                                                    \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | HWY_NEON_BF16 | \
   HWY_ALL_SVE | HWY_RVV)
#endif

// Those with a dot product of bf16 pairs, for which only matrix products are compiled. Intel's is left out, since it is
// no faster than two multiply-adds in f32.
#define GRADLOOM_BF16_TARGETS (HWY_AVX3_ZEN4 | HWY_NEON_BF16)

#ifdef HWY_TARGET_INCLUDE
#include <hwy/foreach_target.h>  // IWYU pragma: export
#endif

#include <hwy/highway.h>  // IWYU pragma: export
