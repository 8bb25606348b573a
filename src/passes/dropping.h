// Choosing which saved values to drop.
#pragma once

#include "passes/footprint.h"

namespace gradloom {

// As little recomputing as it can find that keeps the bytes in use within `limit`.
std::optional<Footprint> drop_to_fit(const Recipes& recipes, int64_t limit);
// The fewest bytes in use that it can find.
Footprint drop_most(const Recipes& recipes);

}  // namespace gradloom
