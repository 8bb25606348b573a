// Stand-ins for cuBLASLt and cuDNN. Their calls do the work at once, on addresses that the host can touch.
#pragma once

#include "backends/cuda/driver.h"

namespace gradloom::test {

cuda::LibraryCall library_for(const cuda::Product& product);
cuda::LibraryCall library_for(const cuda::Convolution& convolution);
cuda::LibraryCall library_for(const cuda::Attention& attention);

}  // namespace gradloom::test
