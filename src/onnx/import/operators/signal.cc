// Fourier transforms, as products with tables of cosines and sines, and the tables that go with them.
#include <numbers>

#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
// The tables grow with the square of the length.
constexpr int64_t kLongestTransform = 8192;

int64_t positive_input(const Context& n, size_t input, const char* name) {
  const int64_t value = n.input_int(input);
  check(value > 0 && value <= kMaxElements, "its {} is {}, expected 1 to {}", name, value, kMaxElements);
  return value;
}

Value ramp(Builder& builder, int64_t length) { return convert(positions(builder, {length}), DType::kF64); }

struct Transform {
  int64_t length = 0;
  bool inverse = false;
  bool onesided = false;  // the spectrum has only the frequencies up to length / 2
};

// x is [..., samples, 1 or 2]: real or complex. Samples past the length are dropped, and missing ones are zeros.
Value fourier_transform(Value x, const Transform& transform) {
  const auto [length, inverse, onesided] = transform;
  check(is_float(x.dtype()) && (x.dim(-1) == 1 || x.dim(-1) == 2), "its last axis should hold one or two floats");
  check(length > 0 && length <= kLongestTransform, "its length is {}, expected 1 to {}", length, kLongestTransform);
  Builder& builder = x.builder();
  const int64_t bins = onesided ? length / 2 + 1 : length;
  const int64_t inputs = std::min(x.dim(-2), inverse ? bins : length);
  const auto period = static_cast<double>(length);

  const Value input_index = unsqueeze(positions(builder, {inputs}), {1});
  const Value phase = input_index * positions(builder, {inverse ? length : bins}) % period;
  const Value angles = ramp(builder, length) * ((inverse ? kTurn : -kTurn) / period);
  const auto table = [&](Value wave) {
    const Value entries = gather(convert(inverse ? wave / period : wave, x.dtype()), phase, 0);
    // A frequency stands for its mirror image too, unless it is its own.
    return inverse && onesided ? select(equal(2 * input_index % period, 0), entries, 2 * entries) : entries;
  };
  const Value cosines = table(cos(angles));
  const Value sines = table(sin(angles));
  const auto part_times = [&](int64_t part, Value waves) {
    const Value samples = slice_at(slice(x, -2, 0, inputs), -1, part);
    return unsqueeze(matmul(samples, waves), {x.rank() - 1});
  };

  const bool is_complex = x.dim(-1) == 2;
  Value real = part_times(0, cosines);
  if (is_complex) real = real - part_times(1, sines);
  if (inverse && onesided) return real;
  Value imaginary = part_times(0, sines);
  if (is_complex) imaginary = imaginary + part_times(1, cosines);
  return concat({real, imaginary}, -1);
}

Results dft(Context& n) {
  const Value x = n[0];
  const int64_t given_axis = n.opset() < 20 ? n.integer("axis", 1) : n.has(2) ? n.input_int(2) : -2;
  const int64_t axis = normalize_axis(given_axis, x.rank());
  check(axis != x.rank() - 1, "the last axis holds real and imaginary parts, and cannot be transformed");
  Transform transform = {x.dim(axis), n.flag("inverse"), n.flag("onesided")};
  if (transform.inverse && transform.onesided) transform.length = 2 * (x.dim(axis) - 1);
  if (n.has(1)) transform.length = n.input_int(1);
  const Value y = fourier_transform(move_axis(at_least_f32(x), axis, -2), transform);
  return convert(move_axis(y, -2, axis), x.dtype());
}

Results stft(Context& n) {
  // PyTorch leaves out the last axis of a real signal.
  const Value signal = at_least_f32(n[0].rank() == 2 ? unsqueeze(n[0], {2}) : n[0]);
  check(signal.rank() == 3, "expected a signal of [batch, samples, 1 or 2], found {}", n[0].type());
  const int64_t step = positive_input(n, 1, "frame step");
  const int64_t length = n.has(3) ? n.input_int(3) : n.has(2) ? n[2].size() : signal.dim(1);
  check(length > 0 && length <= signal.dim(1), "frames of {} do not fit {} samples", length, signal.dim(1));

  const Value starts = positions(n.builder(), {(signal.dim(1) - length) / step + 1, 1}) * static_cast<double>(step);
  Value frames = gather(signal, starts + positions(n.builder(), {length}), 1);
  if (n.has(2)) {
    check(n[2].shape() == Shape{length}, "the window {} does not fit frames of {}", n[2].type(), length);
    frames = frames * unsqueeze(at_least_f32(n[2]), {1});
  }
  return convert(fourier_transform(frames, {.length = length, .onesided = n.flag("onesided", true)}), n[0].dtype());
}

Value as_output(const Context& n, Value table) { return convert(table, n.dtype("output_datatype", DType::kF32)); }

Value cosine_window(const Context& n, double a0, double a1, double a2) {
  const Value index = ramp(n.builder(), n.input_int(0));
  const int64_t period = n.flag("periodic", true) ? index.size() : index.size() - 1;
  const Value angle = index * kTurn / static_cast<double>(period);
  const Value first_terms = a0 - a1 * cos(angle);
  return as_output(n, first_terms + a2 * cos(2 * angle));
}

Results hamming_window(Context& n) {
  if (n.opset() < 29) return cosine_window(n, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(n, n.number("alpha", 0.54), n.number("beta", 0.46), 0);
}

// Triangles whose corners are evenly spaced in mels, then rounded down to whole bins.
Results mel_weight_matrix(Context& n) {
  const int64_t bands = positive_input(n, 0, "number of bands");
  const int64_t length = positive_input(n, 1, "DFT length");
  const auto setting = [&](size_t input) { return convert(reshape(n[input], {}), DType::kF64); };
  // Mels are proportional to this, and the factor cancels.
  const auto pitch = [&](size_t input) { return log1p(setting(input) / 700); };
  const Value lowest = pitch(3);
  const Value spacing = (pitch(4) - lowest) / static_cast<double>(bands + 2);
  const Value hertz = 700 * expm1(lowest + ramp(n.builder(), bands + 2) * spacing);
  // The lowest corner is taken as given, since rounding could move it to the bin below.
  const Value corner_hertz = concat({reshape(setting(3), {1}), slice(hertz, 0, 1, bands + 2)}, 0);
  const Value corners = floor(corner_hertz * static_cast<double>(length + 1) / setting(2));

  const Value left = slice(corners, 0, 0, bands);
  const Value peak = slice(corners, 0, 1, bands + 1);
  const Value right = slice(corners, 0, 2, bands + 2);
  const Value bin = unsqueeze(ramp(n.builder(), length / 2 + 1), {1});
  const Value slopes = select(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak));
  return as_output(n, select(equal(bin, peak), 1, select((bin > left) & (bin < right), slopes, 0)));
}

}  // namespace

Operators signal_operators() {
  return {
      {"BlackmanWindow", [](Context& n) -> Results { return cosine_window(n, 0.42, 0.5, 0.08); }},
      {"DFT", dft, {}, "lengths over 8192"},
      {"HammingWindow", hamming_window},
      {"HannWindow", [](Context& n) -> Results { return cosine_window(n, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", mel_weight_matrix, {3, 4}},
      {"STFT", stft, {2}, "frames of over 8192 samples"},
  };
}

}  // namespace gradloom::onnx
