#include "data/batches.h"

#include <algorithm>

#include "base/random.h"
#include "base/tensor.h"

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
    : options_(options), batches_per_epoch_(count_batches(options)), order_(iota(0, options.samples)) {}

int64_t BatchOrder::batch_size(int64_t step) const {
  return std::min(options_.batch_size, options_.samples - first_position(step));
}

std::span<const int64_t> BatchOrder::samples(int64_t step) {
  const int64_t epoch = step / batches_per_epoch_;
  if (options_.shuffle && epoch != shuffled_epoch_) shuffle(epoch);
  return std::span(order_).subspan(first_position(step), batch_size(step));
}

// Fisher-Yates in its inside-out form, which does not depend on the order before. std::shuffle would differ between
// standard libraries.
void BatchOrder::shuffle(int64_t epoch) {
  const std::uint64_t key = random_bits(random_bits(options_.seed, kShuffleStream), epoch);
  for (int64_t i = 0; i < options_.samples; ++i) {
    const size_t place = random_bits(key, i) % (i + 1);
    order_[i] = order_[place];
    order_[place] = i;
  }
  shuffled_epoch_ = epoch;
}

void copy_samples(const Tensor& array, std::span<const int64_t> samples, DType dtype, void* destination) {
  const int64_t row_size = element_count(array.shape(), 1, std::ssize(array.shape()));
  const int64_t source_stride = row_size * size_of(array.dtype());
  const int64_t destination_stride = row_size * size_of(dtype);
  auto* next = static_cast<std::byte*>(destination);
  for (const int64_t sample : samples) {
    convert_elements(array.dtype(), array.data() + sample * source_stride, dtype, next, row_size);
    next += destination_stride;
  }
}

}  // namespace gradloom::data
