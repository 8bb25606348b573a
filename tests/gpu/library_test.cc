#include "gpu/library_cases.h"
#include "gpu/on_gpu.h"

namespace gradloom::test {
namespace {

class GpuLibrary : public OnGpu {
 protected:
  // Right, and the same bits when it is captured and its arrays are out of line.
  template <class Case>
  void check_case(const Case& c, double tolerance) {
    SCOPED_TRACE(text_of(c));
    const std::optional<cuda::LibraryCall> call = driver_->prepare(c);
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
      results.push_back(download(*driver_, result));
    }
    return results;
  }
};

TEST_F(GpuLibrary, Multiplies) {
  for (const cuda::Product& product : product_cases()) check_case(product, tolerance_of(product.result));
}

TEST_F(GpuLibrary, MultipliesInTf32) {
  using enum DType;
  check_case(cuda::Product{1, 64, 64, 256, false, true, cuda::Product::Addend::kRow, kF32, kF32, true}, 2e-3);
}

TEST_F(GpuLibrary, AddsAProductInPlace) {
  using enum DType;
  const cuda::Product product = {2, 16, 24, 32, true, false, cuda::Product::Addend::kMatrix, kF32, kF32, false};
  const cuda::LibraryCall call = driver_->prepare(product).value();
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
  for (const cuda::Convolution& c : convolution_cases()) check_case(c, tolerance_of(c.dtype));
}

// The probabilities and the result are rounded on the way.
TEST_F(GpuLibrary, Attends) {
  for (const cuda::Attention& attention : attention_cases()) check_case(attention, 3 * tolerance_of(attention.dtype));
}

}  // namespace
}  // namespace gradloom::test
