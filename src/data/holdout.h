#pragma once

#include "data/samples.h"

namespace gradloom::data {

// The samples that are kept and those that are held out, each in their order. The whole is cut into as many stretches
// as are to be held out, and one sample is drawn from each, so data that is sorted by class gives each class its share.
// There must be two samples at least.
std::pair<Samples, Samples> split(const Samples& samples, double fraction, std::uint64_t seed);

}  // namespace gradloom::data
