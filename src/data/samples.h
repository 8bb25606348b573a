#pragma once

#include <functional>
#include <optional>

#include "preprocess/batches.h"
#include "store/stored_array.h"

namespace gradloom::data {

// Where a sample came from, for messages.
struct Origin {
  std::string kind;  // "sample", "row" or "file"
  std::string name;  // a number, or a path within the folder
  std::string path;  // of the file or the folder, if there is one
};
// "row 7 of flowers.csv"
std::string to_string(const Origin& origin);

using Locate = std::function<Origin(int64_t sample)>;
Locate counted_in(const std::string& path);

// An array whose samples, along axis 0, are fetched as they are needed. A scalar is one sample.
class Samples {
 public:
  // Writes those samples one after another, converted to `dtype`.
  using Read = std::function<void(std::span<const int64_t> samples, int64_t epoch, DType dtype, std::byte* out)>;

  // `is_decoded` says that reading is slow, and gives only finite values.
  Samples(Type type, Read read, Locate locate, bool is_decoded = false);
  // Reading these allocates nothing.
  Samples(const StoredArray& array, Locate locate);

  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t size() const { return type_.size(); }
  int64_t count() const { return shape().empty() ? 1 : shape()[0]; }
  int64_t sample_size() const { return element_count(shape(), shape().empty() ? 0 : 1, type_.rank()); }
  bool is_decoded() const { return is_decoded_; }
  Origin origin(int64_t sample) const { return locate_(sample); }

  void read(std::span<const int64_t> samples, int64_t epoch, DType dtype, void* destination) const;
  // Shows `visit` all the elements in order, some samples at a time, for as long as it returns true.
  void scan(const std::function<bool(int64_t first_sample, std::span<const double> elements)>& visit) const;
  // All of it, in memory.
  Tensor tensor(DType dtype) const;
  operator Tensor() const { return tensor(dtype()); }  // NOLINT(*-explicit-*)

  // The number of samples must stay.
  Samples reshaped(Shape shape) const;
  // With this axis in front, so that it counts the samples.
  Samples along(int64_t axis) const;
  // The samples pick(0), ..., pick(count - 1).
  Samples subset(int64_t count, const std::function<int64_t(int64_t)>& pick, bool is_plain) const;
  // Each element replaced by an i64.
  Samples renumbered(const std::function<int64_t(double)>& number) const;

 private:
  Type type_;
  Read read_;
  Locate locate_;
  bool is_decoded_ = false;
  std::optional<StoredArray> stored_;  // if it is read from one as it lies
};

using NamedSamples = std::map<std::string, Samples>;

// The samples that are kept and those that are held out, each in their order. The whole is cut into as many stretches
// as are to be held out, and one sample is drawn from each, so data that is sorted by class gives each class its share.
// There must be two samples at least.
std::pair<Samples, Samples> split(const Samples& samples, double fraction, std::uint64_t seed);

}  // namespace gradloom::data
