// NVRTC takes every kernel that the back end generates for the table of operators, for sm_80 and for sm_90.
#include "backends/cuda/backend.h"
#include "backends/cuda/codegen/prelude.h"
#include "compile/compiler.h"
#include "compiler/operator_cases.h"
#include "gpu/stand_in/driver.h"

namespace gradloom::test {
namespace {

constexpr int64_t kKernelsAtOnce = 32;

std::vector<std::string> kernels_of_every_case() {
  std::vector<std::string> texts;
  const auto backend = cuda::make_backend(make_stand_in(90,
                                                        [&](const std::string& text) {
                                                          texts.push_back(text);
                                                          return std::async(std::launch::deferred, [] {});
                                                        }),
                                          false, false);
  Compiler compiler(*backend, {});
  for (const OperatorCase& c : operator_cases()) {
    for (const int64_t index : iota(0, static_cast<int>(DType::kF64) + 1)) {
      const auto t = static_cast<DType>(index);
      const std::optional<Graph> graph = c.graph(t);
      if (!graph || (!c.is_generic() && t != DType::kF32)) continue;
      EXPECT_NO_THROW(compiler.plan(compiler.lower(*graph), {})) << c.text(t);
    }
  }
  return texts;
}

// Starting the compiler costs more than most kernels do, so they share a program and its prelude.
std::string as_one_program(const std::vector<std::string>& texts) {
  std::string program(cuda::prelude());
  for (size_t i = 0; i < texts.size(); ++i) {
    check(texts[i].starts_with(cuda::prelude()), "a kernel lacks the prelude");
    program += strf("namespace kernel{0} {{\n#define run run{0}\n{1}\n#undef run\n}}\n", i,
                    texts[i].substr(cuda::prelude().size()));
  }
  return program;
}

TEST(Nvrtc, CompilesEveryOperatorOnEveryType) {
  const std::vector<std::string> texts = kernels_of_every_case();
  EXPECT_GT(texts.size(), operator_cases().size());
  for (int64_t first = 0; first < std::ssize(texts); first += kKernelsAtOnce) {
    const int64_t end = std::min(first + kKernelsAtOnce, std::ssize(texts));
    EXPECT_NO_THROW(compile_for_both(as_one_program(sublist(texts, first, end))).get());
  }
}

}  // namespace
}  // namespace gradloom::test
