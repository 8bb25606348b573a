// From a node to a kernel: a function for each operator, which reads shapes and attributes once, at compile time.
#pragma once

#include "backends/cpu/kernels/float_ptr.h"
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

// A node's buffers as pointers that know whether they hold f32 or 16-bit floats. An absent one is null.
class Storage {
 public:
  explicit Storage(const Lowering& n) {
    for (const Type& type : n.operands) operands_.push_back(type.dtype);
    for (const Type& type : n.results) results_.push_back(type.dtype);
  }

  ConstFloatPtr in(const Buffers& b, size_t index) const {
    return index < operands_.size() ? ConstFloatPtr(b.operands[index], operands_[index]) : ConstFloatPtr();
  }
  FloatPtr out(const Buffers& b, size_t index) const { return {b.results[index], results_[index]}; }

 private:
  std::vector<DType> operands_;
  std::vector<DType> results_;
};

// storage.cc: see Backend::converts.
bool converts(const Lowering& n);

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
bool conv_converts(const Lowering& n);
PreparedKernel lower_matmul(const Lowering& n);
PreparedKernel lower_conv(const Lowering& n);
PreparedKernel lower_max_pool(const Lowering& n);

// composites.cc, which compute in f32 alone
PreparedKernel lower_max_unpool(const Lowering& n);
PreparedKernel lower_softmax(const Lowering& n);
PreparedKernel lower_cross_entropy(const Lowering& n);
PreparedKernel lower_norm(const Lowering& n);
PreparedKernel lower_norm_grad(const Lowering& n);
PreparedKernel lower_moments(const Lowering& n);
PreparedKernel lower_attention(const Lowering& n);

}  // namespace gradloom::cpu
