#include "loom/feeder.h"

#include <cmath>
#include <ranges>
#include <utility>

#include "preprocess/pixels.h"

namespace gradloom::loom {
namespace {

std::string describe(const ArrayView& array) {
  return strf("the array '{}' is {}[{}]", array.name, array.dtype, join(array.shape, ","));
}

// The lengths other than 1, and other than that of one axis.
auto lengths_of(std::span<const int64_t> shape, int64_t left_out = -1) {
  return std::views::iota(int64_t{0}, int64_t{std::ssize(shape)}) |
         std::views::filter([=](int64_t axis) { return axis != left_out && shape[axis] != 1; }) |
         std::views::transform([=](int64_t axis) { return shape[axis]; });
}

// As in training from ONNX, only axes of length one, or flattening, may differ.
bool has_shape_for(const Port& port, const ArrayView& array) {
  if (port.sample_axis >= std::ssize(array.shape)) return false;
  auto given = lengths_of(array.shape, port.sample_axis), wanted = lengths_of(port.type.shape);
  const bool one_is_flat = std::ranges::distance(given) == 1 || std::ranges::distance(wanted) == 1;
  const int64_t samples = port.has_samples() ? array.shape[port.sample_axis] : 1;
  return std::ranges::equal(given, wanted) ||
         (one_is_flat && samples > 0 && array.size() / samples == port.type.size());
}

template <class T, class IsGood>
void check_each(const ArrayView& array, const char* expected, const IsGood& is_good) {
  std::array<T, 2048> block;
  for (int64_t done = 0, count = 0, size = array.size(); done < size; done += count) {
    count = std::min<int64_t>(size - done, block.size());
    array.read(done, count, element_type<T>(), block.data());
    // Without a branch in it, this loop is vectorised.
    int good = 0;
    for (int64_t i = 0; i < count; ++i) good += is_good(block[i]) ? 1 : 0;
    if (good == count) continue;
    const auto bad = std::ranges::find_if_not(block, is_good);
    throw BadArray(strf("the array '{}' holds {} at position {}; expected {}", array.name, *bad,
                        done + (bad - block.begin()), expected));
  }
}

void check_values(const Port& port, const ArrayView& array) {
  if (is_float(array.dtype) && !port.allows_nan)
    check_each<float>(array, "a number", [](float value) { return !std::isnan(value); });
  if (array.dtype != port.type.dtype) {
    visit_dtype(port.type.dtype, [&]<class T>() {
      if (is_float(port.type.dtype)) {
        if (port.type.dtype != DType::kF16 && array.dtype != DType::kF64) return;
        return check_each<double>(array, "a number that the model's input can hold", [](double value) {
          return !std::isfinite(value) || std::isfinite(convert_element<double>(convert_element<T>(value)));
        });
      }
      check_each<double>(array, "a whole number that the model's input can hold",
                         [](double value) { return convert_element<double>(convert_element<T>(value)) == value; });
    });
  }
  if (port.most < 0) return;
  const auto most = static_cast<double>(port.most), ignored = static_cast<double>(port.ignored);
  check_each<double>(
      array, port.is_label ? "the number of one of the model's classes, counting from 0" : "a target from 0 to 1",
      [&](double value) {
        return value == ignored || (value >= 0 && value <= most && (!port.is_label || value == std::floor(value)));
      });
}

}  // namespace

void ArrayView::read(int64_t first, int64_t count, DType to, void* destination) const {
  if (stored != nullptr) return stored->read(first, count, to, destination);
  convert_elements(dtype, static_cast<const std::byte*>(data) + first * size_of(dtype), to, destination, count);
}

Feeder::Feeder(const Entry& entry, std::vector<Tensor>& batch, const std::optional<data::ImageRecipe>& image)
    : ports_(entry.ports),
      fixed_(entry.fixed),
      batch_(batch),
      image_(image.value_or(data::ImageRecipe())),
      taken_(ports_.size()) {
  if (!image) return;
  const Shape shape = image_.channels_last ? Shape{image_.height, image_.width, image_.channels}
                                           : Shape{image_.channels, image_.height, image_.width};
  const auto is_image = [&](const Port& port) {
    return port.has_samples() && squeezed(port.type.shape) == squeezed(shape);
  };
  image_port_ = std::ranges::find_if(ports_, is_image) - ports_.begin();
  check(element_count(shape) > 0 && (image_.channels == 1 || image_.channels == 3) && !image_.mean.empty() &&
            !image_.deviation.empty() && image_.resize >= 0 && image_.resize <= INT16_MAX,
        "its recipe for images is invalid");
}

void Feeder::check_pixels(const ArrayView& array) const {
  const std::span<const int64_t> shape = array.shape;
  const bool has_channels = shape.size() == 4 ? shape[3] == image_.channels : shape.size() == 3 && image_.channels == 1;
  if (!has_channels || array.size() == 0) {
    throw BadArray(
        strf("{}, but bytes are taken for pixels, as [samples,height,width,{}]; give prepared images as floats",
             describe(array), image_.channels));
  }
  const auto may_cover_image = [&](const Port& port) {
    return &port != &ports_[image_port_] && port.has_samples() && port.type.rank() > 1;
  };
  if ((shape[1] != image_.height || shape[2] != image_.width || image_.resize > std::min(shape[1], shape[2])) &&
      std::ranges::any_of(ports_, may_cover_image)) {
    throw BadArray(
        strf("{}, and another array may have to be resized with it; give both at the model's size, as floats",
             describe(array)));
  }
}

int64_t Feeder::count_samples(size_t port) const {
  const ArrayView& array = *taken_[port];
  if (holds_pixels(port)) return check_pixels(array), array.shape[0];
  const Port& own = ports_[port];
  if (!has_shape_for(own, array)) {
    throw BadArray(
        strf("{}, but the step was compiled for {}{}", describe(array), own.type,
             own.has_samples() ? strf(" in each sample, with the samples on axis {}", own.sample_axis) : ""));
  }
  check_values(own, array);
  return own.has_samples() ? array.shape[own.sample_axis] : -1;
}

int64_t Feeder::take(ArrayViews arrays) {
  for (const std::string& name : fixed_) {
    if (std::ranges::count(arrays, name, &ArrayView::name) == 0) continue;
    throw BadArray(strf(
        "the step was compiled without the array '{}', and would ignore it; give it to `compile` too, or leave it out",
        name));
  }
  int64_t samples = -1;
  for (size_t i = 0; i < ports_.size(); ++i) {
    const Port& port = ports_[i];
    const auto array = std::ranges::find(arrays, port.name, &ArrayView::name);
    if (array == arrays.end()) {
      throw BadArray(strf("there is no array for '{}'; the step needs {}", port.name,
                          join(ports_ | std::views::transform(&Port::name))));
    }
    taken_[i] = &*array;
    const int64_t own = count_samples(i);
    if (!port.has_samples()) array->read(0, port.type.size(), port.type.dtype, batch_[i].data());
    if (own >= 0 && samples >= 0 && own != samples)
      throw BadArray(strf("the array '{}' has {} samples, but another has {}", port.name, own, samples));
    samples = std::max(samples, own);
  }
  if (samples == 0) throw BadArray("the data has no samples");
  return std::abs(samples);
}

void Feeder::load_pixels(size_t port, int64_t sample, std::byte* destination) const {
  const ArrayView& array = *taken_[port];
  data::Image image = {Tensor(DType::kU8, {array.shape[1], array.shape[2], image_.channels}),
                       {array.shape[1], array.shape[2]}};
  array.read(sample * image.pixels.size(), image.pixels.size(), DType::kU8, image.pixels.data());
  const DType dtype = ports_[port].type.dtype;
  const std::vector<float> values = data::prepare_pixels(image, image.white, image_, dtype, {});
  convert_elements(DType::kF32, values.data(), dtype, destination, std::ssize(values));
}

void Feeder::load(std::span<const int64_t> samples) {
  for (size_t i = 0; i < ports_.size(); ++i) {
    const Port& port = ports_[i];
    if (!port.has_samples() || port.type.size() == 0) continue;
    const ArrayView& array = *taken_[i];
    const int64_t outer = holds_pixels(i) ? 1 : element_count(array.shape.first(port.sample_axis)),
                  run = port.type.size() / outer;
    std::byte* next = batch_[i].data();
    for (size_t first = 0, count = 1; first < samples.size(); first += std::exchange(count, 1)) {
      const int64_t sample = samples[first];
      // Samples that lie end to end take one read.
      const bool can_join = outer == 1 && !holds_pixels(i);
      while (can_join && first + count < samples.size() && samples[first + count] == samples[first + count - 1] + 1)
        ++count;
      const int64_t length = run * static_cast<int64_t>(count);
      for (int64_t part = 0; part < outer; ++part, next += length * size_of(port.type.dtype)) {
        holds_pixels(i)
            ? load_pixels(i, sample, next)
            : array.read((part * array.shape[port.sample_axis] + sample) * run, length, port.type.dtype, next);
      }
    }
  }
}

void store_samples(const Port& port, const Tensor& rows, int64_t first, const ArrayView& array) {
  if (rows.size() == 0) return;
  const int64_t outer = element_count(array.shape.first(port.sample_axis)), run = port.type.size() / outer;
  for (int64_t i = 0; i < rows.shape()[0] * outer; ++i) {
    const int64_t place = i % outer * array.shape[port.sample_axis] + first + i / outer;
    convert_elements(rows.dtype(), rows.data() + i * run * size_of(rows.dtype()), array.dtype,
                     static_cast<std::byte*>(array.data) + place * run * size_of(array.dtype), run);
  }
}

}  // namespace gradloom::loom
