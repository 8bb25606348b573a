#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/codegen/window.h"
#include "backends/cuda/lower/lowering.h"

namespace gradloom::cuda {
namespace {

// Padding never wins and NaN does. A window that lies wholly in the padding gives -inf and position 0.
constexpr const char* kMaxPool = R"(
  const Index sample = i / kChannels / kPlaces, place = i / kChannels % kPlaces;
  Pack<$type, kWidth> best;
  Pack<i32, kWidth> winners = {};
  FOR_LANES best.lanes[lane] = -infinity();
  bool is_first = true;
  for (Index tap = 0; tap < kTaps; ++tap) {
    const Index pixel = pixel_of(place, tap);
    if (pixel < 0) continue;
    const auto values = load<kWidth>(aligned, x + (sample * kPixels + pixel) * kChannels + i % kChannels);
    FOR_LANES {
      const $type value = values.lanes[lane];
      if (is_first || value > best.lanes[lane] || value != value) best.lanes[lane] = value, winners.lanes[lane] = pixel;
    }
    is_first = false;
  }
  store(aligned, y + i, convert<y_t>(best));
  store(aligned, where + i, winners);
)";

// Each pixel collects from the windows that it may have won.
constexpr const char* kMaxUnpool = R"(
  const Index sample = i / kChannels / kPixels, pixel = i / kChannels % kPixels;
  Pack<f32, kWidth> totals = {};
  for_places_near(pixel, [&](Index place) {
    const Index at = (sample * kPlaces + place) * kChannels + i % kChannels;
    const auto winners = load<kWidth>(aligned, where + at);
    const auto terms = load<kWidth>(aligned, dy + at);
    FOR_LANES if (winners.lanes[lane] == pixel) totals.lanes[lane] += terms.lanes[lane];
  });
  store(aligned, dx + i, convert<dx_t>(totals));
)";

bool always_meets(const Window& window, const Shape& input) {
  const Shape output = window.positions(input);
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    for (int64_t place = 0; place < output[axis]; ++place) {
      const int64_t start = place * window.strides[axis] - window.pads_begin[axis];
      const int64_t first_tap = start < 0 ? ceil_div(-start, window.dilations[axis]) : 0;
      if (first_tap >= window.size[axis] || start + first_tap * window.dilations[axis] >= input[axis]) return false;
    }
  }
  return true;
}

}  // namespace

PreparedKernel lower_max_pool(const Lowering& n) {
  const int64_t channels = n.result.shape.back();
  Code code = {.parameters = {packed("x", n[0]), packed("y", n.result), packed("where", n.results[1])},
               .sizes = {{"kChannels", channels}},
               .width = pack_width(channels, n.operands),
               .body = substitute(kMaxPool, {{"$type", strf("{}", arithmetic_type(n[0].dtype))}})};
  define_window(code, spatial_shape(n[0].shape), window_of(n.attributes));
  launch_each(n.sequence, code, n.result.size());
  return n.sequence.finish();
}

PreparedKernel lower_max_unpool(const Lowering& n) {
  if (!n.attributes.has(attr::kSize) || !always_meets(window_of(n.attributes), spatial_shape(n.result.shape))) {
    return lower_decomposed(n, DType::kF32, "unpooling without a known window sorts its positions");
  }
  const int64_t channels = n.result.shape.back();
  Code code = {.parameters = {packed("dy", n[0]), packed("where", n[1]), packed("dx", n.result)},
               .sizes = {{"kChannels", channels}},
               .width = pack_width(channels, n.results),
               .body = kMaxUnpool};
  define_window(code, spatial_shape(n.result.shape), window_of(n.attributes));
  launch_each(n.sequence, code, n.result.size());
  return n.sequence.finish();
}

}  // namespace gradloom::cuda
