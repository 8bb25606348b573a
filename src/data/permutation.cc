#include "data/permutation.h"

#include <algorithm>
#include <bit>

#include "base/random.h"

namespace gradloom::data {

// A Feistel network permutes the numbers of as many bits, and is applied until the result is in range (Black and
// Rogaway, 2002). Halves of fewer than three bits would mix unevenly.
int64_t permuted(int64_t position, int64_t count, std::uint64_t key) {
  constexpr int kRounds = 12;
  const auto limit = static_cast<std::uint64_t>(count);
  const int bits = std::max<int>(6, std::bit_width(limit - 1));
  const int low_bits = bits / 2;
  const std::uint64_t low_mask = (std::uint64_t{1} << low_bits) - 1;
  const std::uint64_t high_mask = (std::uint64_t{1} << (bits - low_bits)) - 1;
  auto value = static_cast<std::uint64_t>(position);
  while (true) {
    std::uint64_t low = value & low_mask;
    std::uint64_t high = value >> low_bits;
    for (int round = 0; round < kRounds; round += 2) {
      low = (low + random_bits(key, high * kRounds + round)) & low_mask;
      high = (high + random_bits(key, low * kRounds + round + 1)) & high_mask;
    }
    value = high << low_bits | low;
    if (value < limit) return static_cast<int64_t>(value);
  }
}

}  // namespace gradloom::data
