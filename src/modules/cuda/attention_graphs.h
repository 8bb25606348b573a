// Attention as cuDNN recognises it. It fuses these operations in this order only, so none can be moved or left out.
#pragma once

#include "backends/cuda/driver.h"
#include "operation_graph.h"

namespace gradloom::cuda {

// Its arguments are the arrays that driver.h lists, and then as f32 on the host the scale and, with a mask or if it is
// causal, the score of a hidden key. A gradient's go on with a 1 on the host, and room for an f32 for each query.
OperationGraph attention_graph(const Attention& attention);

}  // namespace gradloom::cuda
