#include "backends/cpu/kernels/amx_tiles.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/os/system.h"

namespace gradloom::cpu {

#ifdef __x86_64__
namespace {

// Not GCC's intrinsics, whose loads do not tell the compiler that they read memory.
struct AmxInstructions {
  static void configure(const TileConfig& config) { asm volatile("ldtilecfg %0" : : "m"(config)); }
  static void release() { asm volatile("tilerelease"); }

  template <int kTile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  template <int kTile>
  static void load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  static void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kSums, int kA, int kB>
  static void dot() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
  }
};

}  // namespace

bool has_amx() {
  static const bool kHas = [] {
    constexpr unsigned kBf16AndTiles = 1U << 22 | 1U << 24;
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & kBf16AndTiles) == kBf16AndTiles;
  }();
  return kHas;
}

const TileUnit* amx_unit() {
  static const bool kIsUsable = has_amx() && os::request_tile_registers();
  return kIsUsable ? &kTileUnit<AmxInstructions> : nullptr;
}
#else
bool has_amx() { return false; }
const TileUnit* amx_unit() { return nullptr; }
#endif

}  // namespace gradloom::cpu
