#pragma once

#include "aligned_call.h"
#include "engines.h"

namespace gradloom::cuda {

// Through cuDNN's fused attention. A mask takes two kernels more, which `driver` compiles.
std::optional<AlignedCall> prepare_attention(Engines& engines, Driver& driver, const Attention& attention);

}  // namespace gradloom::cuda
