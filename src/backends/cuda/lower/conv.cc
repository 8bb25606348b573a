#include "backends/cuda/codegen/reduction.h"
#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/codegen/window.h"
#include "backends/cuda/lower/lowering.h"

namespace gradloom::cuda {
namespace {

using Pass = Convolution::Pass;

// Each pass is a reduction. A group has kIns input and kOuts output channels.
constexpr const char* kForwardTerm = R"(
      const Index sample = outer / kPlaces, place = outer % kPlaces, tap = along / kIns, in = along % kIns, out = inner;
      const Index pixel = pixel_of(place, tap);
      if (pixel >= 0) add0(0, Sum(a[x_at(sample, pixel, in, out)]) * Sum(b[w_at(out, tap, in)]));)";
constexpr const char* kInputGradientTerm = R"(
      const Index sample = outer / kPixels, pixel = outer % kPixels, tap = along / kOuts, in = inner % kIns;
      const Index out = inner / kIns * kOuts + along % kOuts, place = place_of(pixel, tap);
      if (place >= 0) add0(0, Sum(a[y_at(sample, place, out)]) * Sum(b[w_at(out, tap, in)]));)";
constexpr const char* kWeightGradientTerm = R"(
      const Index out = outer / kTaps, tap = outer % kTaps, sample = along / kPlaces, place = along % kPlaces;
      const Index in = inner, pixel = pixel_of(place, tap);
      if (pixel >= 0) add0(0, Sum(a[x_at(sample, pixel, in, out)]) * Sum(b[y_at(sample, place, out)]));)";

// A thread sums packs of adjacent channels for one row of the window, so that a warp reads whole lines of both arrays.
constexpr const char* kDepthwiseTerms = R"(
      const Index sample = along / kPlaces, place = along % kPlaces;
      const auto dys = convert<f32>(load<kWidth>(aligned, dy + along * kInner + inner));
      const auto add_tap = [&](Index tap, const auto& add) {
        const Index pixel = pixel_of(place, outer * kRowTaps + tap);
        if (pixel < 0) return;
        const auto xs = convert<f32>(load<kWidth>(aligned, x + (sample * kPixels + pixel) * kInner + inner));
        FOR_LANES add(lane, xs.lanes[lane] * dys.lanes[lane]);
      };)";
// Each tap of a row takes a register for each lane.
constexpr int64_t kMostRowTaps = 7;

constexpr const char* kAddresses = R"(
DEVICE Index x_at(Index sample, Index pixel, Index in, Index out) {
  return ((sample * kPixels + pixel) * kGroups + out / kOuts) * kIns + in;
}
DEVICE Index w_at(Index out, Index tap, Index in) { return (out * kTaps + tap) * kIns + in; }
DEVICE Index y_at(Index sample, Index place, Index out) { return (sample * kPlaces + place) * kGroups * kOuts + out; }
)";

// On the same arrays as the library's call.
void launch_plain_convolution(Sequence& sequence, const Convolution& conv, const ArrayList& arrays) {
  const DType dtype = arithmetic_type(conv.dtype);
  const int64_t ins = conv.w.back();
  const int64_t outs = conv.w[0] / conv.groups;
  const int64_t taps = element_count(conv.window.size);
  Code code = {.parameters = {{"a", arrays[0]}, {"b", arrays[1]}, {"c", arrays[2]}},
               .sizes = {{"kGroups", conv.groups}, {"kIns", ins}, {"kOuts", outs}},
               .definitions = strf("using Sum = {};{}", dtype, kAddresses)};
  define_window(code, spatial_shape(conv.x), conv.window);

  const int64_t channels = arrays[2].shape.back();
  Fold fold = {.outer = arrays[2].size() / channels, .inner = channels};
  if (conv.pass == Pass::kWeightGradient) {
    code.body = kWeightGradientTerm;
    fold.length = element_count(conv.y) / conv.y.back();
  } else {
    code.body = conv.pass == Pass::kForward ? kForwardTerm : kInputGradientTerm;
    fold.length = taps * (conv.pass == Pass::kForward ? ins : outs);
  }
  launch_reduction(sequence, code, fold, {Total::of(ScalarOp::kAdd, dtype, "c[at] = c_t(total);")});
}

// The library's deterministic kernels for this take a channel at a time.
PreparedKernel lower_depthwise_weight_gradient(const Lowering& n) {
  const Window window = window_of(n.attributes);
  const int64_t channels = n[0].shape.back();
  const int64_t row_taps = window.size.back() <= kMostRowTaps ? window.size.back() : 1;
  Code code = {.parameters = {packed("x", n[0]), packed("dy", n[1]), {"dw", n.result}},
               .sizes = {{"kRowTaps", row_taps}},
               .width = pack_width(channels, n.operands),
               .body = kDepthwiseTerms};
  define_window(code, spatial_shape(n[0].shape), window);
  std::vector<Total> totals;
  for (int64_t tap = 0; tap < row_taps; ++tap) {
    code.body += strf("\n      add_tap({0}, add{0});", tap);
    totals.push_back(Total::of(ScalarOp::kAdd, DType::kF32,
                               strf("dw[at % kInner * kTaps + at / kInner * kRowTaps + {}] = dw_t(total);", tap)));
  }
  launch_reduction(n.sequence, code, {element_count(window.size) / row_taps, n[1].size() / channels, channels}, totals);
  return n.sequence.finish();
}

}  // namespace

PreparedKernel lower_conv(const Lowering& n) {
  const int64_t groups = n.attributes[attr::kGroups];
  if (n.spec.is(op::kConvWeightGrad) && suits_libraries(n[0].dtype) && groups > 1 && groups == n[0].shape.back() &&
      groups == n[1].shape.back()) {
    return lower_depthwise_weight_gradient(n);
  }
  Sequence& sequence = n.sequence;
  const DType dtype = n[0].dtype;
  const Pass pass = n.spec.is(op::kConv)            ? Pass::kForward
                    : n.spec.is(op::kConvInputGrad) ? Pass::kInputGradient
                                                    : Pass::kWeightGradient;
  // Where each is among the operands and the result.
  const size_t x = pass == Pass::kInputGradient ? 2 : 0;
  const size_t w = pass == Pass::kWeightGradient ? 2 : 1;
  const size_t y = 3 - x - w;

  // The library has one element type, and the weights' input channels last.
  ArrayList arrays = chain(n.operands, n.results);
  const Shape weights = arrays[w].shape;
  const Ints channels_last = chain(Ints{0}, iota(2, std::ssize(weights)), Ints{1});
  const bool weights_move = weights[1] > 1 && element_count(sublist(weights, 2)) > 1;
  const bool stages_result = n.result.dtype != dtype || (w == 2 && weights_move);
  arrays[w].shape = pick(weights, channels_last);
  if (w == 1 && weights_move) launch_conversion(sequence, arrays[1] = sequence.scratch(arrays[1]), n[1], channels_last);
  if (stages_result) arrays[2] = sequence.scratch({dtype, arrays[2].shape});

  const Convolution conv = {.pass = pass,
                            .x = arrays[x].shape,
                            .w = arrays[w].shape,
                            .y = arrays[y].shape,
                            .window = window_of(n.attributes),
                            .groups = groups,
                            .dtype = dtype,
                            .allows_tf32 = n.allows_tf32};
  const auto library = suits_libraries(dtype) ? n.tuner.choose(conv, arrays) : std::nullopt;
  library ? sequence.add(*library, arrays) : launch_plain_convolution(sequence, conv, arrays);
  if (stages_result) {
    launch_conversion(sequence, n.result, arrays[2], w == 2 ? inverse_permutation(channels_last) : Ints());
  }
  return sequence.finish({}, library ? "" : strf("plain sums on {}", dtype));
}

}  // namespace gradloom::cuda
