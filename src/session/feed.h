// The user's arrays, checked against the model's inputs and cut into batches.
#pragma once

#include "data/batches.h"
#include "onnx/model.h"
#include "session/program.h"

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
  Feed(const std::vector<onnx::Port>& ports, const Arrays& arrays, bool is_whole);

  int64_t samples() const { return samples_; }
  const Tensor& array(size_t port) const { return arrays_[port]; }

  // All the arrays as one batch.
  LoadedBatch whole() const;
  // Room for a batch of up to this many samples.
  LoadedBatch make_room(int64_t samples) const;
  // These two allocate nothing. `part` must be a copy of the loaded batch.
  void load(std::span<const int64_t> samples, LoadedBatch& room) const;
  static void select(const LoadedBatch& loaded, int64_t begin, int64_t end, Batch& part);

 private:
  std::vector<Tensor> arrays_;  // reshaped to suit their ports, but of the type that the user gave
  std::vector<DType> dtypes_;
  int64_t samples_ = 1;
};

// Calls `consume(step, batch)` on this thread for each step in [first, end), while another thread loads the next batch.
void for_each_batch(const Feed& feed, data::BatchOrder order, int64_t first, int64_t end,
                    const std::function<void(int64_t, const LoadedBatch&)>& consume);

// Fails, naming the sample, unless each element is a whole number from 0 to classes - 1, or `ignore_index`.
void check_labels(const std::string& name, const Tensor& labels, int64_t classes, int64_t ignore_index);
// Fails, naming the sample, unless each element is from 0 to 1.
void check_probabilities(const std::string& name, const Tensor& targets);
// Whether every element is this one.
bool holds_only(const Tensor& array, int64_t label);
// Replaces each label by its position among `known`, and fails, naming the sample, on one that is not there. Floats
// with a column for each class are soft labels, and stay as they are.
Tensor number_labels(const std::string& name, const Tensor& labels, const Ints& known, int64_t ignore_index);
// What the ignored label becomes there, since its own number may be another's position.
constexpr int64_t kIgnoredPosition = -1;

}  // namespace gradloom
