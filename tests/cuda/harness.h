// Runs graphs through the passes, the planner and the CUDA back end, on the test device and on a GPU if there is one.
#pragma once

#include <deque>

#include "backends/cuda/driver.h"
#include "compile/compiler.h"
#include "support/checks.h"

namespace gradloom::test {

enum class Target : std::uint8_t { kHost, kHostWithoutLibraries, kGpu };
void PrintTo(Target target, std::ostream* out);

// A fixture that skips, saying why, where there is no such driver.
class OnDriver : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  std::shared_ptr<cuda::Driver> driver_;
};

class OnBackend : public OnDriver {
 protected:
  void SetUp() override;

  Compiled compile(const Graph& graph, const RunOptions& options = {}, const StateUpdates& updates = {});
  // With each input and output `shift` elements past an aligned address. Fails if a kernel writes beside a buffer, or
  // to an input that is no state.
  Tensors run(Compiled& compiled, const Tensors& inputs, int64_t shift = 0, const StateUpdates& updates = {});
  // The same, but a bad index is left for the back end's `finish` to report.
  Tensors run_unchecked(Compiled& compiled, const Tensors& inputs, int64_t shift, const StateUpdates& updates);

  // The outputs must be close to these, and have the same bits whether their memory is aligned or not. Nothing runs
  // before `check_all`, so that the test device builds all the kernels at once.
  void expect(std::string label, Compiled compiled, Tensors inputs, Tensors outputs, double tolerance);
  // Those of the reference in float64, to within the rounding of the graph's narrowest input or output.
  void expect_exact(std::string label, const Graph& graph, const Tensors& inputs);
  void check_all();

  std::unique_ptr<Backend> backend_;

 private:
  struct Expectation {
    std::string label;
    Compiled compiled;
    Tensors inputs, outputs;
    double tolerance;
  };
  std::deque<Expectation> expectations_;
};

// The operators of the kernels that run, with a joined kernel's parts as "a+b".
std::vector<std::string> kernel_names(const Compiled& compiled);

// The error that is allowed in a kernel's results, as in the CPU's tests.
double rounding_of(DType dtype);

}  // namespace gradloom::test
