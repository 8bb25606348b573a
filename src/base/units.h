// Amounts as people read them.
#pragma once

#include "base/dtype.h"

namespace gradloom {

inline std::string with_prefix(double amount, double base, const char* unit, const char* prefixed_unit) {
  if (amount < base) return strf("{:.0f} {}", amount, unit);
  const char* prefix = "KMGTP";
  for (amount /= base; amount >= base && prefix[1] != '\0'; ++prefix) amount /= base;
  return strf("{:.1f} {}{}", amount, *prefix, prefixed_unit);
}

// "512 B" or "4.0 MiB"
inline std::string size_text(int64_t bytes) { return with_prefix(static_cast<double>(bytes), 1024, "B", "iB"); }
// "1.5 GFLOP"
inline std::string flops_text(double flops) { return with_prefix(flops, 1000, "FLOP", "FLOP"); }

}  // namespace gradloom
