// The scalar operations as CUDA C++. base/scalar_op.cc defines what they mean.
#pragma once

#include <string>
#include <vector>

#include "base/scalar_op.h"

namespace gradloom::cuda {

// `operand` is the type of the last argument. An argument may be evaluated more than once.
std::string expression(ScalarOp op, DType operand, DType result, std::vector<std::string> arguments);

// Of a tensor's one element.
std::string literal(const Tensor& scalar);

// The type that arithmetic on these elements is done in.
constexpr DType arithmetic_type(DType dtype) { return is_half(dtype) ? DType::kF32 : dtype; }

}  // namespace gradloom::cuda
