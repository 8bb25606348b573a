// Stand-ins for cuBLASLt and cuDNN.
#pragma once

#include "backends/cuda/driver.h"
#include "ir/graph.h"

namespace gradloom::test {

// What driver.h says that a call does, for the reference evaluator. Where it may give anything, this gives NaN.
Graph library_for(const cuda::Product& product);
Graph library_for(const cuda::Convolution& convolution);
Graph library_for(const cuda::Attention& attention);

// It does the work at once, on addresses that the host can touch.
cuda::LibraryCall call_of(Graph library);

}  // namespace gradloom::test
