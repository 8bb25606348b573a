// cuDNN's attention gives NaN for a row whose mask is all -inf, and a wrong gradient where it is all very low. These
// kernels, before and after it, keep such rows from it.
#pragma once

#include "backends/cuda/driver.h"

namespace gradloom::cuda {

// (mask, tamed, is_hidden). `tamed` is the mask with a row for each query. A row far from zero is moved to it, which
// softmax does not see. A row that is all -inf becomes zeros, and its byte of `is_hidden` becomes 1.
Source tame_mask(const Attention& attention);

// (is_hidden, from, to), which have the result's shape and may be the same: a copy, with zeros for hidden queries.
Source clear_hidden_queries(const Attention& attention);

}  // namespace gradloom::cuda
