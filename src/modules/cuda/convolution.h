#pragma once

#include "aligned_call.h"
#include "engines.h"

namespace gradloom::cuda {

std::optional<AlignedCall> prepare_convolution(Engines& engines, const Convolution& convolution);

}  // namespace gradloom::cuda
