#include <cmath>

#include "gpu/library_cases.h"
#include "gpu/on_gpu.h"

namespace gradloom::test {
namespace {

// With NaN where the example has it.
Tensor where_promised(const Tensor& found, const Tensor& expected) {
  std::vector<double> values = to_doubles(found);
  const std::vector<double> promised = to_doubles(expected);
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::isnan(promised[i]) ? NAN : values[i];
  return from_doubles(type_of(found), values);
}

class GpuLibrary : public OnGpu {
 protected:
  // Right, and the same bits when it is captured and its arrays are out of line.
  template <class Case>
  void check_case(const Case& c, const std::optional<cuda::LibraryCall>& call, double tolerance) {
    SCOPED_TRACE(text_of(c));
    ASSERT_TRUE(call) << "the library has no kernel";
    const Example example = example_of(c);
    const Tensors found = run(*call, example, 0, false);
    EXPECT_TRUE(all_close(found, example.results, 0, tolerance));
    EXPECT_TRUE(std::ranges::equal(run(*call, example, 0, true), found, identical));
    EXPECT_TRUE(std::ranges::equal(run(*call, example, 1, true), found, identical));
  }

  Tensors run(const cuda::LibraryCall& call, const Example& example, int64_t offset, bool captures) {
    Tensors arrays;
    for (const Tensor& operand : example.operands) arrays.push_back(upload(*driver_, operand, offset));
    for (const Tensor& result : example.results) arrays.push_back(poisoned_on(*driver_, type_of(result), offset));
    arrays.push_back(poisoned_on(*driver_, {DType::kU8, {call.scratch_bytes}}, offset));
    std::vector<void*> pointers;
    for (Tensor& array : arrays) pointers.push_back(array.data());
    const std::function<void()> work = [&] { call.call(pointers); };
    const std::function<void()> launch = captures ? driver_->capture(work) : work;
    launch();
    Tensors results;
    for (const Tensor& result : sublist(arrays, std::ssize(example.operands), std::ssize(arrays) - 1)) {
      results.push_back(where_promised(download(*driver_, result), example.results[results.size()]));
    }
    return results;
  }
};

TEST_F(GpuLibrary, Multiplies) {
  for (const cuda::Product& product : product_cases()) {
    const std::optional<cuda::LibraryCall> call = driver_->prepare(product, 0);
    // The back end does without an epilogue that the library lacks.
    if (call || product.epilogue == cuda::Product::Epilogue::kNone) {
      check_case(product, call, tolerance_of(product.result));
    } else {
      std::cout << "cuBLASLt has no kernel for " << text_of(product) << '\n';
    }
  }
}

TEST_F(GpuLibrary, HasOtherKernelsThatAreRightToo) {
  const cuda::Product product = product_cases()[0];
  const cuda::Convolution convolution = convolution_cases()[0];
  for (int choice = 1; choice < 8; ++choice) {
    if (const auto call = driver_->prepare(product, choice)) check_case(product, call, tolerance_of(product.result));
    if (const auto call = driver_->prepare(convolution, choice))
      check_case(convolution, call, tolerance_of(convolution.dtype));
  }
  EXPECT_FALSE(driver_->prepare(product, 1000));
}

TEST_F(GpuLibrary, MultipliesInTf32) {
  using enum DType;
  const cuda::Product product = {1, 64, 64, 256, false, true, cuda::Product::Addend::kRow, kF32, kF32, true};
  check_case(product, driver_->prepare(product, 0), 2e-3);
}

TEST_F(GpuLibrary, AddsAProductInPlace) {
  using enum DType;
  const cuda::Product product = {2, 16, 24, 32, true, false, cuda::Product::Addend::kMatrix, kF32, kF32, false};
  const cuda::LibraryCall call = driver_->prepare(product, 0).value();
  const auto [operands, expected] = example_of(product);
  for (const int64_t offset : {0, 1}) {
    Tensor a = upload(*driver_, operands[0]);
    Tensor b = upload(*driver_, operands[1]);
    Tensor sum = upload(*driver_, operands[2], offset);
    Tensor scratch = poisoned_on(*driver_, {kU8, {call.scratch_bytes}});
    call.call(std::array<void*, 5>{a.data(), b.data(), sum.data(), sum.data(), scratch.data()});
    EXPECT_TRUE(all_close(download(*driver_, sum), expected[0], 0, tolerance_of(kF32)));
  }
}

TEST_F(GpuLibrary, Convolves) {
  for (const cuda::Convolution& c : convolution_cases()) check_case(c, driver_->prepare(c, 0), tolerance_of(c.dtype));
}

// The probabilities and the result are rounded on the way.
TEST_F(GpuLibrary, Attends) {
  for (const cuda::Attention& a : attention_cases()) check_case(a, driver_->prepare(a), 3 * tolerance_of(a.dtype));
}

}  // namespace
}  // namespace gradloom::test
