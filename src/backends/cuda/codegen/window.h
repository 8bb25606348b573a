#pragma once

#include "backends/cuda/codegen/code.h"
#include "base/window.h"

namespace gradloom::cuda {

// Adds a window's geometry over an input of these spatial lengths. Pixels of the input, places of the output and taps
// are numbered in row-major order within a sample, and there are kPixels, kPlaces and kTaps of them.
//   pixel_of(place, tap), place_of(pixel, tap)    each is -1 if there is none
//   for_places_near(pixel, visit)                 at least those whose window holds it, in order
void define_window(Code& code, const Shape& input, const Window& window);

}  // namespace gradloom::cuda
