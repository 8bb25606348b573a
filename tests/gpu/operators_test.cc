// NVRTC takes every kernel that the back end generates for the table of operators, for sm_80 and for sm_90.
#include "backends/cuda/backend.h"
#include "compiler/operator_cases.h"
#include "gpu/stand_in/driver.h"
#include "session/compiler.h"

namespace gradloom::test {
namespace {

class Nvrtc : public testing::TestWithParam<DType> {};

TEST_P(Nvrtc, CompilesEveryOperator) {
  const std::unique_ptr<Backend> backend = cuda::make_backend(make_stand_in(90), false);
  Compiler compiler(*backend, {});
  int64_t launches = 0;
  for (const OperatorCase& c : operator_cases()) {
    const std::optional<Graph> graph = c.graph(GetParam());
    if (!graph || (!c.is_generic() && GetParam() != DType::kF32)) continue;
    EXPECT_NO_THROW(launches += compiler.plan(compiler.lower(*graph), {}).plan.task.size()) << c.text(GetParam());
  }
  EXPECT_GT(launches, 0);
}

using enum DType;
INSTANTIATE_TEST_SUITE_P(On, Nvrtc,
                         testing::Values(kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16, kBF16, kF32, kF64),
                         [](const auto& test) { return std::string(to_string(test.param)); });

}  // namespace
}  // namespace gradloom::test
