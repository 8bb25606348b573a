#pragma once

#include <span>

#include "base/shape.h"

namespace gradloom::data {

// In place of an epoch: the samples as they are, with no augmentation.
constexpr int64_t kPlain = -1;

struct BatchOptions {
  int64_t samples;
  int64_t batch_size;
  bool shuffle = false;
  bool drop_last = false;
  std::uint64_t seed = 0;
};

// The order in which samples are visited. It is a pure function of the step, so a run can resume anywhere. Steps count
// from 0 and go round the data, and each epoch has its own permutation. Only the constructor allocates.
class BatchOrder {
 public:
  explicit BatchOrder(const BatchOptions& options);

  int64_t batches_per_epoch() const { return batches_per_epoch_; }
  int64_t epoch(int64_t step) const { return step / batches_per_epoch_; }
  // The last batch of an epoch may be short.
  int64_t batch_size(int64_t step) const;
  // Valid until the next call.
  std::span<const int64_t> samples(int64_t step);

 private:
  int64_t first_position(int64_t step) const { return step % batches_per_epoch_ * options_.batch_size; }

  BatchOptions options_;
  int64_t batches_per_epoch_;
  Ints samples_;
};

}  // namespace gradloom::data
