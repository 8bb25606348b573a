// Attention as cuDNN recognises it. It fuses these operations in this order only, so none can be moved or left out.
#pragma once

#include "backends/cuda/driver.h"
#include "operation_graph.h"

namespace gradloom::cuda {

// The statistics (each query's log-sum-exp) and the sums are f32 [batch, heads, queries]. The scale and the one are f32
// on the host. A mask has a row for each query.

// (q, k, v, y, statistics, scale, mask if there is one)
OperationGraph attention_graph(const Attention& attention);
// (q, k, v, y, statistics, dy, dq, dk, dv, sums, one, scale, mask if there is one)
OperationGraph attention_gradient_graph(const Attention& attention);

}  // namespace gradloom::cuda
