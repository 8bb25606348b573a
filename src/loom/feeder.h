// The caller's arrays, checked against an entry's ports and copied into its batch.
#pragma once

#include "loom/description.h"
#include "preprocess/recipe.h"

namespace gradloom::loom {

class BadArray : public UsageError {
 public:
  using UsageError::UsageError;
};

// It owns nothing, so that making one allocates nothing.
struct ArrayView {
  std::string_view name;
  DType dtype;
  std::span<const int64_t> shape;
  void* data = nullptr;
  const data::StoredArray* stored = nullptr;  // in place of `data`

  int64_t size() const { return element_count(shape); }
  void read(int64_t first, int64_t count, DType to, void* destination) const;
};
using ArrayViews = std::span<const ArrayView>;

// Only an image that is given as pixels makes it allocate.
class Feeder {
 public:
  Feeder(const Entry& entry, std::vector<Tensor>& batch, const std::optional<data::ImageRecipe>& image);

  // Looks at every value, and fails with a BadArray on whatever does not fit. Returns the number of samples.
  int64_t take(ArrayViews arrays);
  // From the arrays that were last taken, which must still be there.
  void load(std::span<const int64_t> samples);

 private:
  bool holds_pixels(size_t port) const {
    return port == image_port_ && taken_[port]->dtype == DType::kU8 && is_float(ports_[port].type.dtype);
  }
  int64_t count_samples(size_t port) const;
  void check_pixels(const ArrayView& array) const;
  void load_pixels(size_t port, int64_t sample, std::byte* destination) const;

  const std::vector<Port>& ports_;
  const std::vector<std::string>& fixed_;
  std::vector<Tensor>& batch_;
  data::ImageRecipe image_;
  size_t image_port_ = SIZE_MAX;
  std::vector<const ArrayView*> taken_;
};

// Copies a batch's rows into the caller's array, from its sample `first` on.
void store_samples(const Port& port, const Tensor& rows, int64_t first, const ArrayView& array);

}  // namespace gradloom::loom
