// A graph of cuDNN's operations, in the making.
#pragma once

#include <optional>

#include "cudnn_descriptor.h"

namespace gradloom::cuda {

cudnnDataType_t cudnn_type(DType dtype);

// Lengths and strides, in cuDNN's order of axes.
struct Layout {
  Shape shape;
  Ints strides;

  static Layout dense(const Shape& shape) { return {shape, dense_strides(shape)}; }
  Layout permuted(const Ints& axes) const { return {pick(shape, axes), pick(strides, axes)}; }
};

class OperationGraph {
 public:
  struct Operand {
    Descriptor descriptor;
    Layout layout;
  };

  // Of a product, for each sample, where they are less than its shapes say.
  struct Lengths {
    std::optional<Operand> rows, columns, depth;
  };

  // A plan is run with a pointer for each of these two kinds, in the order that they were made in.
  Operand in_memory(const Layout& layout, DType dtype);
  Operand host_scalar();
  // One that never leaves the kernel.
  Operand inner(const Layout& layout, DType dtype = DType::kF32);

  // These compute in f32 unless told otherwise, and give back `result`.
  Operand matmul(const Operand& a, const Operand& b, const Operand& result, const Lengths& lengths);
  Operand pointwise(cudnnPointwiseMode_t mode, const std::vector<Operand>& operands, const Operand& result,
                    DType arithmetic = DType::kF32, int64_t axis = -1);
  Operand reduce(cudnnReduceTensorOp_t mode, const Operand& x, const Operand& result);
  // Into an inner f32 tensor like the first operand.
  Operand pointwise(cudnnPointwiseMode_t mode, const std::vector<Operand>& operands);
  // Each element's position on that axis, as i32.
  Operand positions(const Operand& like, int64_t axis) {
    return pointwise(CUDNN_POINTWISE_GEN_INDEX, {like}, inner(like.layout, DType::kI32), DType::kI32, axis);
  }
  // The last two of four axes, exchanged.
  Operand transpose(const Operand& x, DType dtype);
  void add(Descriptor operation) { operations_.push_back(operation.finalize()); }

  const std::vector<Descriptor>& operations() const { return operations_; }
  const Ints& argument_ids() const { return argument_ids_; }

 private:
  Descriptor tensor(const Layout& layout, DType dtype);

  std::vector<Descriptor> operations_;
  Ints argument_ids_;
  int64_t last_id_ = 0;
};

}  // namespace gradloom::cuda
