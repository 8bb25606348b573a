// Gathering and scattering along the middle axis of a fold, for elements of any type.
#pragma once

#include <span>

#include "base/scalar_op.h"
#include "base/shape.h"

namespace gradloom::cpu {

// Both fail on an index out of range, before they write anything. A negative one counts from the end.
void gather(const Fold& fold, int64_t width, const void* x, std::span<const int64_t> indices, void* result);
// x = combine(update, x), for each index in order.
void scatter(const Fold& fold, int64_t width, ScalarLoop combine, std::span<const int64_t> indices, const void* updates,
             void* x);

}  // namespace gradloom::cpu
