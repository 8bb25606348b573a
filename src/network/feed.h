// The user's arrays, checked against the model's inputs and cut into batches.
#pragma once

#include "data/samples.h"
#include "dataset/value_checks.h"
#include "onnx/format/model.h"
#include "preprocess/batches.h"
#include "program/program.h"

namespace gradloom {

struct Texts;

// A batch and the memory that it lives in.
struct LoadedBatch {
  std::vector<Tensor> buffers;
  std::vector<std::shared_ptr<void>> on_device;
  Batch batch;
  int64_t samples = 0;
  Flags has_samples;  // for each array; the others are whole in every batch
  // If it is text: the sequences that its padded arrays are made from, and each sample's number among them.
  std::shared_ptr<const Texts> texts;
  Ints numbers;
};

class Feed {
 public:
  // One array for each port, which may leave its type and shape open. Unless `is_whole`, axis 0 counts the samples of
  // every array that `has_samples` and is no scalar. The others go with each batch.
  Feed(const std::vector<onnx::Port>& ports, Flags has_samples, const data::NamedSamples& arrays, bool is_whole,
       std::shared_ptr<const Texts> texts = nullptr);

  // For an accelerator, an array that is stored in a narrower type than its port's stays so, and the step converts it.
  Feed& suit(const Device& device);

  // For a port that leaves its type open.
  void choose_type(size_t port, DType dtype) { port_dtypes_[port] = dtypes_[port] = dtype; }

  int64_t samples() const { return samples_; }
  // Null unless it is text.
  const Texts* texts() const { return texts_.get(); }
  const data::Samples& array(size_t port) const { return arrays_[port]; }

  // Where a sample came from.
  data::Origin origin(int64_t sample) const;

  // All the arrays as one batch.
  LoadedBatch whole() const;
  // Room for a batch of up to this many samples. For a device it is pinned, and there is as much room on the device.
  LoadedBatch make_room(int64_t samples, Device& device = host_device()) const;
  // These allocate nothing, except to decode images. `part` must be a copy of the loaded batch.
  void load(std::span<const int64_t> samples, LoadedBatch& room, int64_t epoch = data::kPlain) const {
    load(samples, {0, std::ssize(samples)}, room, epoch);
  }
  // Fills only these rows.
  void load(std::span<const int64_t> samples, Interval rows, LoadedBatch& room, int64_t epoch) const;
  static void select(const LoadedBatch& loaded, int64_t begin, int64_t end, Batch& part);

 private:
  std::vector<data::Samples> arrays_;  // reshaped to suit their ports, but of the type that the user gave
  std::vector<DType> port_dtypes_;
  std::vector<DType> dtypes_;  // of a batch
  Flags has_samples_;
  int64_t samples_ = 1;
  std::shared_ptr<const Texts> texts_;
  std::optional<data::Samples> numbers_;
};

// Calls `consume(step, batch)` on this thread for each of the steps, while another thread loads the next batch.
// That loads only the rows that the workspace's rank reads, in a batch of so many `parts`, and brings them to its
// device.
void for_each_batch(const Feed& feed, data::BatchOrder order, Interval steps, const Workspace& workspace, int64_t parts,
                    bool augments, const std::function<void(int64_t, const LoadedBatch&)>& consume);

}  // namespace gradloom
