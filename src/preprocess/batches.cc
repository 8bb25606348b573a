#include "preprocess/batches.h"

#include <algorithm>
#include <bit>

#include "base/dtype.h"
#include "base/random.h"

namespace gradloom::data {
namespace {

// "shuffle" in ASCII. It keeps the order independent of everything else that is drawn from the same seed.
constexpr std::uint64_t kShuffleStream = 0x73687566666c65;

int64_t count_batches(const BatchOptions& options) {
  require(options.batch_size >= 1, "the batch size is {}, expected at least 1", options.batch_size);
  check(options.samples > 0, "the data has no samples, expected at least one along axis 0");
  if (!options.drop_last) return (options.samples - 1) / options.batch_size + 1;
  check(options.samples >= options.batch_size,
        "the data's {} samples do not fill one batch of {}; lower --batch-size or leave out --drop-last",
        options.samples, options.batch_size);
  return options.samples / options.batch_size;
}

// Where `position` goes in the random permutation of [0, count) that `key` picks. It needs no table, so shuffling takes
// no memory however many samples there are.
//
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

}  // namespace

BatchOrder::BatchOrder(const BatchOptions& options)
    : options_(options), batches_per_epoch_(count_batches(options)), samples_(batch_size(0)) {}

int64_t BatchOrder::batch_size(int64_t step) const {
  return std::min(options_.batch_size, options_.samples - first_position(step));
}

std::span<const int64_t> BatchOrder::samples(int64_t step) {
  const std::uint64_t key = random_bits(random_bits(options_.seed, kShuffleStream), epoch(step));
  const std::span<int64_t> samples = std::span(samples_).first(batch_size(step));
  for (int64_t position = first_position(step); int64_t& sample : samples) {
    sample = options_.shuffle ? permuted(position, options_.samples, key) : position;
    ++position;
  }
  return samples;
}

}  // namespace gradloom::data
