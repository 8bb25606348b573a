#include "data/batches.h"

#include <algorithm>

#include "base/random.h"
#include "data/permutation.h"

namespace gradloom::data {
namespace {

// "shuffle" in ASCII. It keeps the order independent of everything else that is drawn from the same seed.
constexpr std::uint64_t kShuffleStream = 0x73687566666c65;

int64_t count_batches(const BatchOptions& options) {
  if (options.batch_size < 1) throw UsageError(strf("the batch size is {}, expected at least 1", options.batch_size));
  check(options.samples > 0, "the data has no samples, expected at least one along axis 0");
  if (!options.drop_last) return (options.samples - 1) / options.batch_size + 1;
  check(options.samples >= options.batch_size,
        "the data's {} samples do not fill one batch of {}; lower --batch-size or leave out --drop-last",
        options.samples, options.batch_size);
  return options.samples / options.batch_size;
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
