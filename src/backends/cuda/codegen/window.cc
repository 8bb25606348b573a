#include "backends/cuda/codegen/window.h"

namespace gradloom::cuda {
namespace {

// Each axis wraps those before it, and takes the last coordinate off a row-major number.
constexpr const char* kAxes = R"(
struct Point {
  static DEVICE Index pixel_of(Index, Index) { return 0; }
  static DEVICE Index place_of(Index, Index) { return 0; }
  template <class Visit> static DEVICE void for_places_near(Index, Visit visit) { visit(0); }
};
template <class Before, Index kIn, Index kOut, Index kSize, Index kStride, Index kDilation, Index kPad> struct Axis {
  static DEVICE Index pixel_of(Index place, Index tap) {
    const Index before = Before::pixel_of(place / kOut, tap / kSize);
    const Index at = place % kOut * kStride + tap % kSize * kDilation - kPad;
    return before >= 0 && at >= 0 && at < kIn ? before * kIn + at : -1;
  }
  static DEVICE Index place_of(Index pixel, Index tap) {
    const Index before = Before::place_of(pixel / kIn, tap / kSize);
    const Index start = pixel % kIn + kPad - tap % kSize * kDilation, at = start / kStride;
    return before >= 0 && start >= 0 && start % kStride == 0 && at < kOut ? before * kOut + at : -1;
  }
  template <class Visit> static DEVICE void for_places_near(Index pixel, Visit visit) {
    const Index latest = pixel % kIn + kPad, earliest = latest - (kSize - 1) * kDilation;
    const Index first = earliest > 0 ? (earliest + kStride - 1) / kStride : 0;
    Before::for_places_near(pixel / kIn, [&](Index before) {
      for (Index at = first; at < kOut && at * kStride <= latest; ++at) visit(before * kOut + at);
    });
  }
};
using Window = $window;
DEVICE Index pixel_of(Index place, Index tap) { return Window::pixel_of(place, tap); }
DEVICE Index place_of(Index pixel, Index tap) { return Window::place_of(pixel, tap); }
template <class Visit> DEVICE void for_places_near(Index pixel, Visit visit) { Window::for_places_near(pixel, visit); }
)";

}  // namespace

void define_window(Code& code, const Shape& input, const Window& window) {
  const Shape output = window.positions(input);
  std::string type = "Point";
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    type = strf("Axis<{}, {}, {}, {}, {}, {}, {}>", type, input[axis], output[axis], window.size[axis],
                window.strides[axis], window.dilations[axis], window.pads_begin[axis]);
    const int64_t padded = input[axis] + std::abs(window.pads_begin[axis]) + std::abs(window.pads_end[axis]);
    code.reach = std::max({code.reach, padded, window.strides[axis], window.dilations[axis]});
  }
  code.sizes.insert(
      code.sizes.end(),
      {{"kPixels", element_count(input)}, {"kPlaces", element_count(output)}, {"kTaps", element_count(window.size)}});
  code.definitions += substitute(kAxes, {{"$window", type}});
}

}  // namespace gradloom::cuda
