// The user's arrays, checked against the model's inputs and cut into batches.
#pragma once

#include "data/batches.h"
#include "data/samples.h"
#include "onnx/model.h"
#include "session/program.h"
#include "session/value_checks.h"

namespace gradloom {

// A batch and the memory that it lives in.
struct LoadedBatch {
  std::vector<Tensor> buffers;
  Batch batch;
  int64_t samples = 0;
};

class Feed {
 public:
  // One array for each port, which may leave its type and shape open. Unless `is_whole`, axis 0 counts the samples of
  // every array but a scalar, which goes with each batch.
  Feed(const std::vector<onnx::Port>& ports, const data::NamedSamples& arrays, bool is_whole);

  int64_t samples() const { return samples_; }
  const data::Samples& array(size_t port) const { return arrays_[port]; }

  // Where a sample came from.
  data::Origin origin(int64_t sample) const;

  // All the arrays as one batch.
  LoadedBatch whole() const;
  // Room for a batch of up to this many samples.
  LoadedBatch make_room(int64_t samples) const;
  // These two allocate nothing, except to decode images. `part` must be a copy of the loaded batch.
  void load(std::span<const int64_t> samples, LoadedBatch& room, int64_t epoch = data::kPlain) const;
  static void select(const LoadedBatch& loaded, int64_t begin, int64_t end, Batch& part);

 private:
  std::vector<data::Samples> arrays_;  // reshaped to suit their ports, but of the type that the user gave
  std::vector<DType> dtypes_;
  int64_t samples_ = 1;
};

// Calls `consume(step, batch)` on this thread for each step in [first, end), while another thread loads the next batch.
void for_each_batch(const Feed& feed, data::BatchOrder order, int64_t first, int64_t end,
                    const std::function<void(int64_t, const LoadedBatch&)>& consume);

}  // namespace gradloom
