// Resize and Upsample. Interpolation is separable, so each axis is a gather and a weighted sum, by tables made here.
#include <cmath>

#include "base/affordable.h"
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// The most entries that the table of one axis may have.
constexpr int64_t kMaxTable = int64_t{1} << 26;

using Numbers = std::vector<double>;

// How one axis changes. The scale is a fraction, so that one given by two lengths is exact.
struct Stretch {
  int64_t axis = 0;
  int64_t input = 0;
  int64_t output = 0;
  double numerator = 1;
  double denominator = 1;
  double crop_begin = 0;
  double crop_end = 1;

  double scale() const { return numerator / denominator; }
  // The output's length before it is rounded. In f32, as the scales are, so that 0.7 of 10 is 7.
  double exact_output() const { return static_cast<float>(static_cast<double>(input) * numerator / denominator); }
};

int64_t checked_length(double length) {
  check(length >= 0 && length <= affordable(kMaxTable), "a resized length of {} is out of range", length);
  return static_cast<int64_t>(length);
}

Numbers numbers_at(const Context& n, size_t input) {
  return n.has(input) && n[input].size() > 0 ? to_doubles(n.evaluate(n[input])) : Numbers();
}

void keep_aspect_ratio(const std::string& policy, std::vector<Stretch>& stretches) {
  if (policy == "stretch" || stretches.empty()) return;
  check(policy == "not_larger" || policy == "not_smaller", "its keep_aspect_ratio_policy '{}' is unknown", policy);
  const auto [least, greatest] = std::ranges::minmax(stretches, {}, &Stretch::scale);
  const Stretch& common = policy == "not_larger" ? least : greatest;
  for (Stretch& stretch : stretches) {
    stretch.numerator = common.numerator;
    stretch.denominator = common.denominator;
    stretch.output = checked_length(std::round(stretch.exact_output()));
  }
}

std::vector<Stretch> read_stretches(const Context& n, bool crops) {
  const Ints axes = normalize_axes(n.ints("axes", iota(0, n[0].rank())), n[0].rank());
  const Numbers scales = n.has_attribute("scales") ? n.numbers("scales") : numbers_at(n, n.opset() < 11 ? 1 : 2);
  const Numbers sizes = numbers_at(n, 3);
  const Numbers crop = crops ? numbers_at(n, 1) : Numbers();
  check((scales.empty() || sizes.empty()) && scales.size() + sizes.size() == axes.size(),
        "it needs either scales or sizes, with {} entries", axes.size());
  check(crop.empty() || crop.size() == 2 * axes.size(), "its roi should have {} entries", 2 * axes.size());
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    check(std::ranges::count(axes, axes[i]) == 1, "its axes {} repeat", to_string(axes));
    Stretch stretch = {.axis = axes[i], .input = n[0].dim(axes[i])};
    if (sizes.empty()) {
      check(scales[i] > 0, "its scale {} should be positive", scales[i]);
      stretch.numerator = scales[i];
    } else if (sizes[i] != static_cast<double>(stretch.input)) {
      check(stretch.input > 0, "an empty axis cannot be resized");
      stretch.numerator = sizes[i];
      stretch.denominator = static_cast<double>(stretch.input);
    }
    const double length = sizes.empty() ? stretch.exact_output() : sizes[i];
    stretch.output = stretch.scale() == 1 ? stretch.input : checked_length(length);
    if (!crop.empty()) {
      stretch.crop_begin = crop[i];
      stretch.crop_end = crop[axes.size() + i];
    }
    stretches.push_back(stretch);
  }
  if (!sizes.empty()) keep_aspect_ratio(n.text("keep_aspect_ratio_policy", "stretch"), stretches);
  std::erase_if(stretches, [](const Stretch& s) { return s.scale() == 1 && s.crop_begin == 0 && s.crop_end == 1; });
  // Shrinking first leaves the least work for the other axes.
  std::ranges::stable_sort(stretches, {}, &Stretch::scale);
  return stretches;
}

// Where an output position lies in the input.
double source_of(const std::string& transform, const Stretch& s, double position) {
  const auto unscaled = [&](double x) { return x * s.denominator / s.numerator; };
  const auto last = static_cast<double>(s.input - 1);
  const auto last_output = static_cast<double>(s.output - 1);
  if (transform == "asymmetric") return unscaled(position);
  if (transform == "half_pixel") return unscaled(position + 0.5) - 0.5;
  if (transform == "pytorch_half_pixel") return s.output > 1 ? unscaled(position + 0.5) - 0.5 : 0;
  if (transform == "tf_half_pixel_for_nn") return unscaled(position + 0.5);
  if (transform == "half_pixel_symmetric") return last / 2 + unscaled(position - last_output / 2);
  if (transform == "align_corners") return s.output > 1 ? position * last / last_output : 0;
  check(transform == "tf_crop_and_resize", "its coordinate_transformation_mode '{}' is unknown", transform);
  const double share = s.output > 1 ? position / last_output : 0.5;
  return std::lerp(s.crop_begin, s.crop_end, share) * last;
}

// The nearest element to a whole number, which may be far outside the axis.
int64_t clamped(double index, const Stretch& stretch) {
  return std::clamp<int64_t>(convert_element<int64_t>(index), 0, stretch.input - 1);
}

double rounded(const std::string& rounding, double source) {
  if (rounding == "floor") return std::floor(source);
  if (rounding == "ceil") return std::ceil(source);
  if (rounding == "round_prefer_ceil") return std::floor(source + 0.5);
  check(rounding == "round_prefer_floor", "its nearest_mode '{}' is unknown", rounding);
  return std::ceil(source - 0.5);
}

Value nearest(const Context& n, Value x, const Stretch& stretch, const Numbers& sources) {
  const char* old_rounding = stretch.scale() < 1 ? "ceil" : "floor";
  const std::string rounding = n.opset() < 11 ? old_rounding : n.text("nearest_mode", "round_prefer_floor");
  const int64_t copies = stretch.output / stretch.input;
  bool repeats = copies * stretch.input == stretch.output;
  Ints indices;
  for (const double source : sources) {
    // A scale in f32 can miss a tie by a hair, which rounding to f32 undoes.
    const int64_t index = clamped(rounded(rounding, static_cast<float>(source)), stretch);
    repeats = repeats && index == std::ssize(indices) / copies;
    indices.push_back(index);
  }
  if (!repeats) return gather(x, n.constant(int_list(indices)), stretch.axis);
  const Shape before = sublist(x.shape(), 0, stretch.axis);
  const Shape after = sublist(x.shape(), stretch.axis + 1);
  const Value repeated = broadcast(x, chain(before, Shape{stretch.input, copies}, after), {stretch.axis + 1});
  return reshape(repeated, chain(before, Shape{stretch.output}, after));
}

// Keys' cubic convolution kernel.
double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

Value interpolated(const Context& n, Value x, const Stretch& stretch, const Numbers& sources, bool is_cubic) {
  const double a = n.number("cubic_coeff_a", -0.75);
  const bool excludes_outside = n.flag("exclude_outside");
  const double squeeze = n.flag("antialias") && !sources.empty() ? std::min(stretch.scale(), 1.0) : 1;
  const int64_t radius = checked_length(std::ceil((is_cubic ? 2 : 1) / squeeze));
  const Shape table = {stretch.output, 2 * radius};
  check(element_count(table) <= affordable(kMaxTable), "its table of {} weights is too large", to_string(table));
  Ints indices;
  Numbers weights;
  for (const double source : sources) {
    double total = 0;
    for (int64_t tap = 1 - radius; tap <= radius; ++tap) {
      const double index = std::floor(source) + static_cast<double>(tap);
      const double distance = std::abs(index - source) * squeeze;
      indices.push_back(clamped(index, stretch));
      weights.push_back(is_cubic ? cubic_weight(distance, a) : std::max(1 - distance, 0.0));
      if (excludes_outside && static_cast<double>(indices.back()) != index) weights.back() = 0;
      // A tap beyond the kernel only fills the table. It reads what the kernel does, so that it adds no NaN.
      if (squeeze < 1 && distance >= (is_cubic ? 2 : 1)) indices.back() = clamped(std::floor(source), stretch);
      total += weights.back();
    }
    for (double& weight : std::span(weights).last(2 * radius)) weight /= total == 0 ? 1 : total;
  }
  const Value taps = gather(x, n.constant(from_ints({DType::kI64, table}, indices)), stretch.axis);
  const Type weight_type = {x.dtype(), chain(table, Shape(x.rank() - 1 - stretch.axis, 1))};
  return reduce_sum(taps * n.constant(from_doubles(weight_type, weights)), {stretch.axis + 1});
}

// Whether each position of an axis of `y` comes from outside the input, in a shape that broadcasts to y's.
Value is_outside(Value y, const Stretch& stretch, const Numbers& sources) {
  const Shape shape = chain(Shape{stretch.output}, Shape(y.rank() - 1 - stretch.axis, 1));
  const Value source = constant(y.builder(), from_doubles({DType::kF64, shape}, sources));
  const Value is_before = source < 0;
  return is_before | (source > static_cast<double>(stretch.input - 1));
}

Results resize(Context& n) {
  const std::string mode = n.choice("mode", "nearest", {"nearest", "linear", "cubic"});
  const std::string transform = n.opset() < 11 ? "asymmetric" : n.text("coordinate_transformation_mode", "half_pixel");
  const bool crops = transform == "tf_crop_and_resize";
  std::vector<Stretch> stretches = read_stretches(n, crops);
  // Each is read where a mode that has a use for it changes an axis.
  if (n.opset() >= 11) {
    n.disregard({"antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value", "keep_aspect_ratio_policy",
                 "nearest_mode"});
  }

  // An image is resized with its channels last, as the convolutions round it have them.
  const bool is_image = n[0].rank() > 2 && std::ranges::all_of(stretches, [](const Stretch& s) { return s.axis > 1; });
  Value y = is_image ? move_axis(n[0], 1, -1) : n[0];
  if (mode != "nearest") y = as_real(y);
  Values outside;
  for (Stretch& stretch : stretches) {
    if (stretch.input == 0) continue;
    if (is_image) --stretch.axis;
    Numbers sources(checked_length(static_cast<double>(stretch.output)));
    for (int64_t i = 0; i < stretch.output; ++i) sources[i] = source_of(transform, stretch, static_cast<double>(i));
    y = mode == "nearest" ? nearest(n, y, stretch, sources) : interpolated(n, y, stretch, sources, mode == "cubic");
    if (crops) outside.push_back(is_outside(y, stretch, sources));
  }
  for (const Value flags : outside) y = select(flags, n.number("extrapolation_value", 0), y);
  y = convert(is_float(y.dtype()) && !is_float(n[0].dtype()) ? round(y) : y, n[0].dtype());
  return is_image ? move_axis(y, -1, 1) : y;
}

}  // namespace

Operators resize_operators() { return {{"Resize", resize, {1, 2}}, {"Upsample", resize, {1}}}; }

}  // namespace gradloom::onnx
