// From a description to a kernel: a function for each operator, which reads shapes and attributes once, at compile
// time.
#pragma once

#include "backends/cpu/kernels/float_ptr.h"
#include "ops/ops.h"
#include "plan/backend.h"

namespace gradloom::cpu {

// A kernel's buffers as pointers that know whether they hold f32 or 16-bit floats. An absent one is null.
class Storage {
 public:
  explicit Storage(const KernelSpec& n) {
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

struct Lowering {
  const Op* op;
  PreparedKernel (*lower)(const KernelSpec& n);
  // Whether the kernel can read and write the 16-bit floats among these types. See Backend::converts.
  bool (*converts)(const KernelSpec& n) = nullptr;
};

// Each file lists its operators.
std::vector<Lowering> movement_lowerings();
std::vector<Lowering> product_lowerings();
std::vector<Lowering> composite_lowerings();
std::vector<Lowering> quantized_lowerings();

// A fused region, or any operator that one could hold.
PreparedKernel lower_fused(const KernelSpec& n);
// A scan whose iterations are independent.
PreparedKernel lower_bands(const KernelSpec& n);

}  // namespace gradloom::cpu
