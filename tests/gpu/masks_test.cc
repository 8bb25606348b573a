// The kernels around cuDNN's attention, run on the host, with the reference in cuDNN's place.
#include "attention_masks.h"
#include "cuda/host/host_driver.h"
#include "gpu/library_cases.h"
#include "gpu/on_gpu.h"

namespace gradloom::test {
namespace {

TEST(Masks, AreMadeFiniteWithoutChangingAResultOrAGradient) {
  const std::shared_ptr<cuda::Driver> driver = open_host_driver();
  for (const cuda::Attention& attention : attention_cases()) {
    if (!attention.mask) continue;
    SCOPED_TRACE(text_of(attention));
    auto [operands, expected] = example_of(attention);
    Shape rows = {(*attention.mask)[0], (*attention.mask)[1], attention.q[1]};
    Tensor mask = upload(*driver, operands.back());
    Tensor tamed = poisoned_on(*driver, {attention.dtype, chain(rows, Shape{attention.k[1]})});
    Tensor is_hidden = poisoned_on(*driver, {DType::kBool, rows});
    driver->compile(cuda::tame_mask(attention))(std::array<void*, 3>{mask.data(), tamed.data(), is_hidden.data()});
    operands.back() = download(*driver, tamed);
    const std::vector<double> entries = to_doubles(operands.back());
    EXPECT_THAT(entries, testing::Each(testing::Ge(-32768)));
    for (auto row = entries.begin(); row != entries.end(); row += attention.k[1]) {
      EXPECT_GT(*std::max_element(row, row + attention.k[1]), -256);
    }

    const auto cleared = [&](const Tensor& tensor, bool is_in_place) {
      Tensor from = upload(*driver, tensor);
      Tensor to = is_in_place ? from : poisoned_on(*driver, type_of(tensor));
      const cuda::Call clear = driver->compile(cuda::clear_hidden_queries(attention));
      clear(std::array<void*, 3>{is_hidden.data(), from.data(), to.data()});
      return download(*driver, to);
    };
    if (attention.is_gradient) operands[3] = cleared(operands[3], false);
    Tensors found = results_of(attention, operands);
    if (!attention.is_gradient) found[0] = cleared(found[0], true);
    EXPECT_TRUE(all_close(found, expected, 0, 1e-4));
  }
}

}  // namespace
}  // namespace gradloom::test
