// What cuBLASLt and cuDNN are told, as far as that can be checked without a GPU.
#include "gpu/library_cases.h"
#include "gpu/stand_in/driver.h"
#include "product.h"

namespace gradloom::test {
namespace {

using cuda::Attention;
using cuda::Product;

template <class T, class Object, class Name>
T attribute(cublasStatus_t (*get)(Object*, Name, void*, size_t, size_t*), Object& object, Name name) {
  T value = {};
  size_t written = 0;
  EXPECT_EQ(get(&object, name, &value, sizeof(T), &written), CUBLAS_STATUS_SUCCESS);
  return value;
}

// op(X), as cuBLASLt's manual reads a layout.
struct ColumnMajor {
  ColumnMajor(cublasLtMatrixLayoutOpaque_t& layout, bool is_transposed) {
    const auto get = cublasLtMatrixLayoutGetAttribute;
    batch = attribute<std::int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    rows = attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
    columns = attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS);
    batch_step = attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    column_step = attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD);
    if (!is_transposed) return;
    std::swap(rows, columns);
    std::swap(row_step, column_step);
  }
  int64_t at(int64_t n, int64_t i, int64_t j) const { return n * batch_step + i * row_step + j * column_step; }

  int64_t batch, rows, columns, batch_step, column_step, row_step = 1;
};

TEST(Descriptions, OfAProductMeanThatProduct) {
  for (const Product& product : product_cases()) {
    if (product.factors != DType::kF64) continue;
    SCOPED_TRACE(text_of(product));
    cuda::ProductDescription d = cuda::describe(product).value();
    const auto setting = [&](cublasLtMatmulDescAttributes_t name) {
      return attribute<std::int32_t>(cublasLtMatmulDescGetAttribute, d.operation, name);
    };
    const ColumnMajor left(d.left, setting(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T);
    const ColumnMajor right(d.right, setting(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T);
    const ColumnMajor result(d.result, false);
    ASSERT_EQ(Ints({left.rows, left.columns, right.columns}), Ints({result.rows, right.rows, result.columns}));

    const bool has_bias = setting(CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_BIAS;
    const auto [operands, expected] = example_of(product);
    Tensor found = product.addend == Product::Addend::kMatrix ? operands[2] : zeros(type_of(expected[0]));
    Ints index(4);
    do {
      const int64_t n = index[0], i = index[1], j = index[2], k = index[3];
      found.data<double>()[result.at(n, i, j)] +=
          operands[1].data<double>()[left.at(n, i, k)] * operands[0].data<double>()[right.at(n, k, j)] +
          (has_bias && k == 0 ? operands[2].data<double>()[i] : 0);
    } while (advance(index, {result.batch, result.rows, result.columns, left.columns}));
    EXPECT_TRUE(all_close(found, expected[0], 0, 1e-13));

    const Tensors arrays = chain(operands, expected);
    ASSERT_EQ(d.arrays.size(), arrays.size());
    for (size_t i = 0; i < arrays.size(); ++i) EXPECT_EQ(d.arrays[i].bytes, arrays[i].bytes());
  }
}

TEST(Descriptions, OfAnEpilogueNameCublasLtsOwnFactors) {
  using enum Product::Epilogue;
  const auto described = [](Product::Addend addend, Product::Epilogue epilogue) {
    auto d = cuda::describe({1, 16, 24, 8, true, false, addend, DType::kBF16, DType::kF32, false, epilogue}).value();
    const auto code =
        attribute<std::int32_t>(cublasLtMatmulDescGetAttribute, d.operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
    return std::pair(static_cast<cublasLtEpilogue_t>(code), d.arrays.back().bytes / 4);
  };
  EXPECT_EQ(described(Product::Addend::kRow, kRelu), std::pair(CUBLASLT_EPILOGUE_RELU_BIAS, 16L * 24));
  EXPECT_EQ(described(Product::Addend::kNone, kGeluAndArgument), std::pair(CUBLASLT_EPILOGUE_GELU_AUX, 16L * 24));
  // Its A is our b, whose sums are as many as the result's columns.
  EXPECT_EQ(described(Product::Addend::kNone, kSumsOfB), std::pair(CUBLASLT_EPILOGUE_BGRADA, 24L));
  EXPECT_EQ(described(Product::Addend::kNone, kSumsOfA), std::pair(CUBLASLT_EPILOGUE_BGRADB, 16L));
}

TEST(Descriptions, OfAProductAllowTf32OnlyWhenAsked) {
  const auto sums = [](DType dtype, bool allows_tf32) {
    auto d = cuda::describe({1, 8, 8, 8, false, false, Product::Addend::kNone, dtype, dtype, allows_tf32}).value();
    return attribute<std::int32_t>(cublasLtMatmulDescGetAttribute, d.operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  };
  EXPECT_EQ(sums(DType::kF32, false), CUBLAS_COMPUTE_32F);
  EXPECT_EQ(sums(DType::kF32, true), CUBLAS_COMPUTE_32F_FAST_TF32);
  EXPECT_EQ(sums(DType::kF16, true), CUBLAS_COMPUTE_32F);
  EXPECT_EQ(sums(DType::kF64, true), CUBLAS_COMPUTE_64F);
}

TEST(Descriptions, AreNotMadeOfEmptyOrIntegerProducts) {
  EXPECT_FALSE(cuda::describe({1, 8, 8, 0, false, false, Product::Addend::kNone, DType::kF32, DType::kF32, false}));
  EXPECT_FALSE(cuda::describe({1, 8, 8, 8, false, false, Product::Addend::kNone, DType::kI32, DType::kI32, false}));
}

// cuDNN checks a graph, chooses an engine and compiles it for a GPU that it has only been told about.
class DescribedGpu : public testing::TestWithParam<int> {
 protected:
  std::shared_ptr<cuda::Driver> driver_ = make_stand_in(GetParam());
};

TEST_P(DescribedGpu, HasADeterministicEngineForEachConvolution) {
  for (const cuda::Convolution& convolution : convolution_cases()) {
    EXPECT_TRUE(driver_->prepare(convolution, 0)) << text_of(convolution);
  }
}

TEST_P(DescribedGpu, HasADeterministicEngineForEachAttention) {
  for (const Attention& attention : attention_cases()) EXPECT_TRUE(driver_->prepare(attention)) << text_of(attention);
}

TEST_P(DescribedGpu, IsNotGivenTheAttentionThatCudnnGetsWrong) {
  const Shape q = {1, 16, 2, 32}, k = {1, 192, 2, 32};
  EXPECT_FALSE(driver_->prepare(Attention{true, q, k, k, Shape{1, 1, 16, 192}, false, 1, DType::kBF16}));
  EXPECT_FALSE(driver_->prepare(Attention{true, q, k, k, std::nullopt, false, 1, DType::kBF16}));
  const Shape many = {65536, 16, 2, 32};
  EXPECT_FALSE(driver_->prepare(Attention{false, many, many, many, std::nullopt, false, 1, DType::kBF16}));
  EXPECT_FALSE(driver_->prepare(Attention{true, {1, 1, 2, 32}, q, q, std::nullopt, false, 1, DType::kBF16}));
  EXPECT_FALSE(driver_->prepare(Attention{false, q, k, k, std::nullopt, false, -1, DType::kBF16}));
  EXPECT_FALSE(driver_->prepare(Attention{false, q, k, k, std::nullopt, false, 1, DType::kF32}));
}

INSTANTIATE_TEST_SUITE_P(Sm, DescribedGpu, testing::Values(80, 90), testing::PrintToStringParamName());

}  // namespace
}  // namespace gradloom::test
