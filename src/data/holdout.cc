#include "data/holdout.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"

namespace gradloom::data {
namespace {

// "split" in ASCII.
constexpr std::uint64_t kSplitStream = 0x73706c6974;

struct Stretches {
  int64_t kept_count;
  int64_t held_count;
  std::uint64_t key;

  int64_t kept_before(int64_t stretch) const {
    return static_cast<int64_t>(__int128_t{stretch} * kept_count / held_count);
  }
  int64_t held(int64_t stretch) const {
    const int64_t length = kept_before(stretch + 1) - kept_before(stretch) + 1;
    return kept_before(stretch) + stretch + static_cast<int64_t>(random_bits(key, stretch) % length);
  }
  int64_t kept(int64_t index) const {
    const auto stretch = static_cast<int64_t>((__int128_t{index + 1} * held_count - 1) / kept_count);
    return index + stretch + (index + stretch >= held(stretch) ? 1 : 0);
  }
};

}  // namespace

std::pair<Samples, Samples> split(const Samples& samples, double fraction, std::uint64_t seed) {
  const int64_t count = samples.count();
  const auto held = std::clamp<int64_t>(std::llround(fraction * static_cast<double>(count)), 1, count - 1);
  const Stretches stretches = {count - held, held, random_bits(seed, kSplitStream)};
  return {samples.subset(count - held, std::bind_front(&Stretches::kept, stretches), false),
          samples.subset(held, std::bind_front(&Stretches::held, stretches), true)};
}

}  // namespace gradloom::data
