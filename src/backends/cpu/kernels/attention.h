#pragma once

#include "backends/cpu/kernels/float_ptr.h"
#include "base/masking.h"

namespace gradloom::cpu {

// q is [batch,queries,heads,depth], k is [batch,keys,kv_heads,depth], v is [batch,keys,kv_heads,value_depth] and out is
// [batch,queries,heads,value_depth]. Head h uses kv head h / (heads / kv_heads).
struct AttentionShape {
  int64_t batch, heads, kv_heads, queries, keys, depth, value_depth;
  float scale;
  // The mask is contiguous along the keys. A stride of 0 repeats it.
  int64_t mask_batch_stride, mask_head_stride, mask_query_stride;
  Masking masking;
};

// out = softmax(scale q k^T + mask) v, a block of queries at a time. The mask may be null. Scores and
// their softmax are f32, and the products round as gemm.h says.
//
// The first and last keys that the mask hides from a whole block, with -1e30 or less, are skipped while all is finite,
// and so are the gradients of a block's last queries if their dout is zero. Otherwise a zero may be a factor of a NaN.
class Attention {
 public:
  explicit Attention(const AttentionShape& shape);

  int64_t scratch_bytes() const;
  void forward(ConstFloatPtr q, ConstFloatPtr k, ConstFloatPtr v, const float* mask, FloatPtr out, void* scratch) const;
  // Recomputes the probabilities, so it needs nothing from forward.
  void backward(ConstFloatPtr q, ConstFloatPtr k, ConstFloatPtr v, const float* mask, ConstFloatPtr dout, FloatPtr dq,
                FloatPtr dk, FloatPtr dv, void* scratch) const;

 private:
  AttentionShape shape_;
  int threads_;
  // When kv heads are too few to occupy the threads, backward deals each one's blocks into this many parts.
  int64_t parts_;
};

}  // namespace gradloom::cpu
