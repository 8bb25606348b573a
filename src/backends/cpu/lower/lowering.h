// From a node to a kernel: a function for each operator, which reads shapes and attributes once, at compile time.
#pragma once

#include "ops/ops.h"
#include "plan/backend.h"

namespace gradloom::cpu {

struct Lowering {
  const Node& node;
  Types operands;
  Types results;
  const Attributes& attributes = node.attributes;
  const Type& result = results[0];

  const Type& operator[](size_t operand) const { return operands[operand]; }
};

// fused.cc
PreparedKernel lower_fused(const Lowering& n);
// Any node that a fused region could hold, alone.
PreparedKernel lower_as_fused(const Lowering& n);

// movement.cc
PreparedKernel lower_pad(const Lowering& n);
PreparedKernel lower_concat(const Lowering& n);
PreparedKernel lower_gather(const Lowering& n);
PreparedKernel lower_scatter(const Lowering& n);
PreparedKernel lower_cum_sum(const Lowering& n);
PreparedKernel lower_arg_sort(const Lowering& n);

// products.cc
PreparedKernel lower_matmul(const Lowering& n);
PreparedKernel lower_conv(const Lowering& n);
PreparedKernel lower_max_pool(const Lowering& n);

// composites.cc, for f32 alone
PreparedKernel lower_max_unpool(const Lowering& n);
PreparedKernel lower_softmax(const Lowering& n);
PreparedKernel lower_cross_entropy(const Lowering& n);
PreparedKernel lower_norm(const Lowering& n);
PreparedKernel lower_norm_grad(const Lowering& n);
PreparedKernel lower_moments(const Lowering& n);
PreparedKernel lower_attention(const Lowering& n);

}  // namespace gradloom::cpu
