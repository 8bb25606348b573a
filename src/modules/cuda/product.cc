#include "product.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/lists.h"
#include "gpu.h"

namespace gradloom::cuda {
namespace {

using Addend = Product::Addend;
using Epilogue = Product::Epilogue;

constexpr std::uint64_t kMostScratchBytes = 32 << 20;  // what Hopper's kernels can make use of
constexpr int kMostAlgorithms = 16;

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

// Our a is cuBLASLt's B.
cublasLtEpilogue_t epilogue_code(const Product& p) {
  const bool has_bias = p.addend == Addend::kRow;
  switch (p.epilogue) {
    case Epilogue::kRelu: return has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case Epilogue::kGelu: return has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    case Epilogue::kGeluAndArgument: return has_bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
    case Epilogue::kSumsOfA: return CUBLASLT_EPILOGUE_BGRADB;
    case Epilogue::kSumsOfB: return CUBLASLT_EPILOGUE_BGRADA;
    case Epilogue::kNone: break;
  }
  return has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

bool sums_factor(const Product& p) { return p.epilogue == Epilogue::kSumsOfA || p.epilogue == Epilogue::kSumsOfB; }

cublasLtMatmulDescOpaque_t operation_of(const Product& p) {
  const bool is_double = p.factors == DType::kF64;
  const bool is_tf32 = p.factors == DType::kF32 && p.allows_tf32;
  const auto sums = is_double ? CUBLAS_COMPUTE_64F : is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDescOpaque_t operation = {};
  check_cublas(cublasLtMatmulDescInit(&operation, sums, is_double ? CUDA_R_64F : CUDA_R_32F));
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, p.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(operation, CUBLASLT_MATMUL_DESC_TRANSB, p.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_code(p));
  // Until there is a pointer, one that tells the heuristic its alignment.
  const auto aligned = static_cast<std::uintptr_t>(kVectorBytes);
  if (p.addend == Addend::kRow || sums_factor(p)) {
    set(operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, type_of(p.result));
    set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, aligned);
  }
  if (p.epilogue == Epilogue::kGeluAndArgument) {
    set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, p.columns);
    set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, aligned);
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
  if (product.epilogue == Epilogue::kGeluAndArgument && product.columns % 8 != 0) return std::nullopt;
  const int64_t batch = product.batch;
  const auto a = Matrices{product.factors, batch, product.rows, product.depth}.transposed_if(product.transpose_a);
  const auto b = Matrices{product.factors, batch, product.depth, product.columns}.transposed_if(product.transpose_b);
  const Matrices result = {product.result, batch, product.rows, product.columns};

  ProductDescription d = {operation_of(product), b.layout(), a.layout(), result.layout(), {}, {a.array(), b.array()}};
  if (product.addend == Addend::kRow) d.arrays.push_back({product.columns * size_of(product.result)});
  if (product.addend == Addend::kMatrix) d.arrays.push_back(result.array());
  d.arrays.push_back(result.array(true));
  if (product.epilogue == Epilogue::kGeluAndArgument) d.arrays.push_back(result.array(true));
  if (sums_factor(product)) {
    d.arrays.push_back(
        {(product.epilogue == Epilogue::kSumsOfA ? product.rows : product.columns) * size_of(product.result), true});
  }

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
  const auto scope = gpu.enter();
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublasLtCreate(&handle));
  handle_ = gpu.context().owning(handle, cublasLtDestroy);
}

std::optional<AlignedCall> Products::prepare(const Product& product, int choice) const {
  std::optional<ProductDescription> described = describe(product);
  if (!described || choice < 0 || choice >= kMostAlgorithms) return std::nullopt;
  ProductDescription& d = *described;
  std::array<cublasLtMatmulHeuristicResult_t, kMostAlgorithms> ranked = {};
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), &d.operation, &d.left, &d.right, &d.result, &d.result,
                                     &d.preference, choice + 1, ranked.data(), &found);
  // Some releases call a bias on one row or one column invalid.
  if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_INVALID_VALUE) check_cublas(status);
  const cublasLtMatmulHeuristicResult_t best = ranked[choice];
  if (found <= choice || best.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;

  const auto call = [this, product, d, best](std::span<void* const> pointers) mutable {
    const std::span results = pointers.subspan(product.addend == Addend::kNone ? 2 : 3);
    const bool adds_matrix = product.addend == Addend::kMatrix;
    if (product.addend == Addend::kRow) set(d.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, pointers[2]);
    if (sums_factor(product)) set(d.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, results[1]);
    if (product.epilogue == Epilogue::kGeluAndArgument)
      set(d.operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, results[1]);
    check_cublas(cublasLtMatmul(handle_.get(), &d.operation, zero_or_one(product.factors, true), pointers[1], &d.left,
                                pointers[0], &d.right, zero_or_one(product.factors, adds_matrix),
                                adds_matrix ? pointers[2] : results[0], &d.result, results[0], &d.result, &best.algo,
                                pointers.back(), best.workspaceSize, gpu_.stream(Device::Lane::kCompute)));
  };
  AlignedCall aligned = {call, d.arrays, static_cast<int64_t>(best.workspaceSize)};
  if (product.epilogue == Epilogue::kRelu && !keeps_nan(aligned, product.result)) return std::nullopt;
  return aligned;
}

// The manual does not say whether its ReLU is the same function there, so each kernel is asked.
bool Products::keeps_nan(const AlignedCall& call, DType result) const {
  constexpr int kNanInEveryType = 0xff;
  std::vector<std::shared_ptr<void>> memory;
  std::vector<void*> pointers;
  for (const AlignedCall::Array& array : chain(call.arrays, std::array{AlignedCall::Array{call.scratch_bytes, true}})) {
    pointers.push_back(memory.emplace_back(gpu_.allocate(array.bytes, Device::Memory::kPrivate)).get());
    check_cuda(cudaMemsetAsync(pointers.back(), array.is_result ? 0 : kNanInEveryType, array.bytes,
                               gpu_.stream(Device::Lane::kCompute)),
               "fill memory");
  }
  call.call(pointers);
  Tensor first(result, {});
  gpu_.copy(Device::Lane::kCompute, first.data(), pointers[call.arrays.size() - 1], size_of(result));
  return std::isnan(to_doubles(first)[0]);
}

}  // namespace gradloom::cuda
