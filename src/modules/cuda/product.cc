#include "product.h"

#include <algorithm>
#include <numeric>

#include "gpu.h"

namespace gradloom::cuda {
namespace {

using Addend = Product::Addend;

constexpr std::uint64_t kMostScratchBytes = 32 << 20;  // what Hopper's kernels can make use of

void check_cublas(cublasStatus_t status) {
  check(status == CUBLAS_STATUS_SUCCESS, "cuBLASLt failed: {}", cublasLtGetStatusString(status));
}

template <class T>
void set(cublasLtMatmulDescOpaque_t& operation, cublasLtMatmulDescAttributes_t name, T value) {
  check_cublas(cublasLtMatmulDescSetAttribute(&operation, name, static_cast<const void*>(&value), sizeof(T)));
}
template <class T>
void set(cublasLtMatrixLayoutOpaque_t& layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  check_cublas(cublasLtMatrixLayoutSetAttribute(&layout, name, &value, sizeof(T)));
}
template <class T>
void set(cublasLtMatmulPreferenceOpaque_t& preference, cublasLtMatmulPreferenceAttributes_t name, T value) {
  check_cublas(cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof(T)));
}

cudaDataType type_of(DType dtype) {
  if (is_half(dtype)) return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == DType::kF32 ? CUDA_R_32F : CUDA_R_64F;
}

// A batch of them, row-major.
struct Matrices {
  DType dtype;
  int64_t batch, rows, columns;

  Matrices transposed_if(bool holds) const { return holds ? Matrices{dtype, batch, columns, rows} : *this; }
  // No kernel gains from more than every row has.
  std::uint32_t alignment() const { return std::gcd(kVectorBytes, columns * size_of(dtype)); }
  AlignedCall::Array array(bool is_result = false) const {
    return {batch * rows * columns * size_of(dtype), is_result, alignment()};
  }
  cublasLtMatrixLayoutOpaque_t layout() const {
    cublasLtMatrixLayoutOpaque_t layout = {};
    check_cublas(cublasLtMatrixLayoutInit(&layout, type_of(dtype), columns, rows, columns));
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
    if (batch > 1) set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
    return layout;
  }
};

cublasLtMatmulDescOpaque_t operation_of(const Product& p) {
  const bool is_double = p.factors == DType::kF64;
  const bool is_tf32 = p.factors == DType::kF32 && p.allows_tf32;
  const auto sums = is_double ? CUBLAS_COMPUTE_64F : is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDescOpaque_t operation = {};
  check_cublas(cublasLtMatmulDescInit(&operation, sums, is_double ? CUDA_R_64F : CUDA_R_32F));
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, p.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(operation, CUBLASLT_MATMUL_DESC_TRANSB, p.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (p.addend == Addend::kRow) {
    set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, type_of(p.result));
    // Until there is a pointer, one that tells the heuristic its alignment.
    set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<std::uintptr_t>(kVectorBytes));
  }
  return operation;
}

// Of the type that the sums have.
const void* zero_or_one(DType factors, bool is_one) {
  static constexpr std::array kFloats = {0.0F, 1.0F};
  static constexpr std::array kDoubles = {0.0, 1.0};
  const size_t index = is_one ? 1 : 0;
  return factors == DType::kF64 ? static_cast<const void*>(&kDoubles[index]) : &kFloats[index];
}

}  // namespace

std::optional<ProductDescription> describe(const Product& product) {
  const auto [least, most] = std::minmax({product.batch, product.rows, product.columns, product.depth});
  const bool widens = is_half(product.factors) && product.result == DType::kF32;
  if (least < 1 || most > INT32_MAX || !is_float(product.factors) || (product.result != product.factors && !widens)) {
    return std::nullopt;
  }
  const int64_t batch = product.batch;
  const auto a = Matrices{product.factors, batch, product.rows, product.depth}.transposed_if(product.transpose_a);
  const auto b = Matrices{product.factors, batch, product.depth, product.columns}.transposed_if(product.transpose_b);
  const Matrices result = {product.result, batch, product.rows, product.columns};

  ProductDescription d = {operation_of(product), b.layout(), a.layout(), result.layout(), {}, {a.array(), b.array()}};
  if (product.addend == Addend::kRow) d.arrays.push_back({product.columns * size_of(product.result)});
  if (product.addend == Addend::kMatrix) d.arrays.push_back(result.array());
  d.arrays.push_back(result.array(true));

  check_cublas(cublasLtMatmulPreferenceInit(&d.preference));
  set(d.preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostScratchBytes);
  // Where the depth is split, the other schemes round each part to the result's type.
  set(d.preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set(d.preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b.alignment());
  set(d.preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a.alignment());
  set(d.preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result.alignment());
  set(d.preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result.alignment());
  return d;
}

Products::Products(const Gpu& gpu) : gpu_(gpu) {
  gpu.select();
  check_cublas(cublasLtCreate(&handle_));
}

std::optional<AlignedCall> Products::prepare(const Product& product) const {
  std::optional<ProductDescription> described = describe(product);
  if (!described) return std::nullopt;
  ProductDescription& d = *described;
  gpu_.select();
  cublasLtMatmulHeuristicResult_t best = {};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle_, &d.operation, &d.left, &d.right, &d.result,
                                                               &d.result, &d.preference, 1, &best, &found);
  // Some releases call a bias on one row or one column invalid.
  if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_INVALID_VALUE) check_cublas(status);
  if (found == 0 || best.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;

  const auto call = [this, product, d, best](std::span<void* const> pointers) mutable {
    void* result = pointers[pointers.size() - 2];
    const bool adds_matrix = product.addend == Addend::kMatrix;
    if (product.addend == Addend::kRow) set(d.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, pointers[2]);
    check_cublas(cublasLtMatmul(handle_, &d.operation, zero_or_one(product.factors, true), pointers[1], &d.left,
                                pointers[0], &d.right, zero_or_one(product.factors, adds_matrix),
                                adds_matrix ? pointers[2] : result, &d.result, result, &d.result, &best.algo,
                                pointers.back(), best.workspaceSize, gpu_.stream(Device::Lane::kCompute)));
  };
  return AlignedCall{call, d.arrays, static_cast<int64_t>(best.workspaceSize)};
}

}  // namespace gradloom::cuda
