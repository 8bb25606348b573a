#include "operation_graph.h"

#include "aligned_call.h"

namespace gradloom::cuda {

using Operand = OperationGraph::Operand;

cudnnDataType_t cudnn_type(DType dtype) {
  if (!is_float(dtype)) return dtype == DType::kBool ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_INT32;
  if (is_half(dtype)) return dtype == DType::kF16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  return dtype == DType::kF32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

Descriptor OperationGraph::tensor(const Layout& layout, DType dtype) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, cudnn_type(dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, ++last_id_)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kVectorBytes);
}

Operand OperationGraph::in_memory(const Layout& layout, DType dtype) {
  const Descriptor descriptor = tensor(layout, dtype).finalize();
  argument_ids_.push_back(last_id_);
  return {descriptor, layout};
}

Operand OperationGraph::host_scalar() {
  const Layout layout = Layout::dense({1, 1, 1, 1});
  Descriptor descriptor = tensor(layout, DType::kF32);
  argument_ids_.push_back(last_id_);
  return {descriptor.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true).finalize(), layout};
}

Operand OperationGraph::inner(const Layout& layout, DType dtype) {
  return {tensor(layout, dtype).set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true).finalize(), layout};
}

Operand OperationGraph::matmul(const Operand& a, const Operand& b, const Operand& result, const Lengths& lengths) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
      .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
      .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor)
      .set(CUDNN_ATTR_OPERATION_MATMUL_DESC,
           Descriptor(CUDNN_BACKEND_MATMUL_DESCRIPTOR).set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT).finalize());
  if (lengths.rows) operation.set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, lengths.rows->descriptor);
  if (lengths.columns) operation.set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, lengths.columns->descriptor);
  if (lengths.depth) operation.set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, lengths.depth->descriptor);
  add(operation);
  return result;
}

Operand OperationGraph::pointwise(cudnnPointwiseMode_t mode, const std::vector<Operand>& operands,
                                  const Operand& result, DType arithmetic, int64_t axis) {
  Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, cudnn_type(arithmetic));
  if (axis >= 0) function.set(CUDNN_ATTR_POINTWISE_AXIS, axis);
  function.finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, operands[0].descriptor)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, 1.0F);
  if (operands.size() > 1) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, operands[1].descriptor);
  if (operands.size() > 2) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, operands[2].descriptor);
  add(operation);
  return result;
}

Operand OperationGraph::pointwise(cudnnPointwiseMode_t mode, const std::vector<Operand>& operands) {
  return pointwise(mode, operands, inner(Layout::dense(operands[0].layout.shape)));
}

Operand OperationGraph::reduce(cudnnReduceTensorOp_t mode, const Operand& x, const Operand& result) {
  const Descriptor function = Descriptor(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                                  .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT)
                                  .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, mode)
                                  .finalize();
  add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, function)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor));
  return result;
}

// cuDNN reads a reshape whose strides are exchanged too as a transpose.
Operand OperationGraph::transpose(const Operand& x, DType dtype) {
  Operand result = inner(x.layout.permuted({0, 1, 3, 2}), dtype);
  add(Descriptor(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor)
          .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor));
  return result;
}

}  // namespace gradloom::cuda
