// Matrix products, through cuBLASLt.
#pragma once

#include <cublasLt.h>

#include "aligned_call.h"

namespace gradloom::cuda {

// cuBLASLt is column-major, and a row-major matrix is its own transpose in that order. So this describes
// result^T = b^T a^T, whose left factor is b.
struct ProductDescription {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t left, right, result;
  cublasLtMatmulPreferenceOpaque_t preference;
  std::vector<AlignedCall::Array> arrays;
};

// It needs no GPU. Nothing for types or sizes that cuBLASLt does not take.
std::optional<ProductDescription> describe(const Product& product);

class Products {
 public:
  explicit Products(const Gpu& gpu);

  std::optional<AlignedCall> prepare(const Product& product, int choice) const;

 private:
  bool keeps_nan(const AlignedCall& call, DType result) const;

  const Gpu& gpu_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace gradloom::cuda
