// ONNX's own node tests, read from the installed onnx package. Each is right, refused or wrong, and none may be wrong.
// They run on the reference and on the tuned path.
// Choose some with --gtest_filter='*test_conv*'; set GRADLOOM_SHOW_REFUSED to see why each is refused.
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "onnx/file.h"
#include "reference/evaluate.h"
#include "support/onnx_cases.h"
#include "support/tuned.h"

namespace gradloom::test {
namespace {

namespace fs = std::filesystem;

struct Counts {
  int all = 0;
  int numeric = 0;  // whose inputs and outputs are all tensors of NumPy's numeric types
  int right = 0;
  int numeric_right = 0;
  int wrong = 0;
  int differentiated = 0;
} counts;

std::vector<std::string> case_names() {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(GRADLOOM_ONNX_NODE_TESTS)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

Tensors read_tensors(const fs::path& folder, const char* kind, const std::vector<onnx::Port>& ports) {
  Tensors tensors;
  for (size_t i = 0; i < ports.size(); ++i) {
    check(ports[i].dtype.has_value(), "'{}' is no tensor of a supported type", ports[i].name);
    tensors.push_back(onnx::read_tensor(folder / "test_data_set_0" / strf("{}_{}.pb", kind, i)));
  }
  return tensors;
}

bool is_numeric(const onnx::GraphDef& graph) {
  return std::ranges::all_of(chain(graph.inputs, graph.outputs),
                             [](const onnx::Port& port) { return port.dtype && port.dtype != DType::kBF16; });
}

// Their expected outputs are draws from NumPy's generator, which the specification does not ask for.
bool is_random(const std::string& name) {
  return name.starts_with("test_bernoulli") ||
         (name.starts_with("test_training_dropout") && name.find("zero_ratio") == std::string::npos);
}

// A gradient that cancels to zero keeps the rounding error of its terms, which are about 1 in size.
testing::AssertionResult tuned_gradients_match(const ImportedCase& imported, const Tensors& outputs) {
  std::mt19937 random(1);
  const Tensors inputs = chain(imported.inputs, random_cotangents(outputs, random));
  const Tensors expected = reference::evaluate(gradient_graph(imported.graph, imported.wrt), inputs);
  const bool has_halves = std::ranges::any_of(imported.graph.values,
                                              [](const Graph::Definition& value) { return is_half(value.type.dtype); });
  const double rounding = has_halves ? 1e-2 : 1e-5;
  return all_close(run_tuned_gradients(imported.graph, imported.wrt, inputs), expected, 1e-3, rounding, rounding);
}

class NodeTest : public testing::TestWithParam<std::string> {
 protected:
  static void TearDownTestSuite() {
    std::cout << strf(
        "ONNX node tests: {} right, {} refused, {} wrong of {}; {} right of {} numeric; {} differentiated\n",
        counts.right, counts.all - counts.right - counts.wrong, counts.wrong, counts.all, counts.numeric_right,
        counts.numeric, counts.differentiated);
    const bool ran_all = counts.all == std::ssize(case_names());
    EXPECT_TRUE(!ran_all || 10 * counts.numeric_right >= 9 * counts.numeric) << "under 90% are right";
  }
};

TEST_P(NodeTest, IsRightOrRefused) {
  const fs::path folder = fs::path(GRADLOOM_ONNX_NODE_TESTS) / GetParam();
  const onnx::Model model = onnx::read_model(folder / "model.onnx");
  const bool numeric = is_numeric(model.graph);
  ++counts.all;
  counts.numeric += numeric ? 1 : 0;

  ImportedCase imported;
  Tensors expected;
  try {
    check(!is_random(GetParam()), "its expected output is random");
    imported = import_case(model, read_tensors(folder, "input", model.graph.inputs));
    expected = read_tensors(folder, "output", model.graph.outputs);
  } catch (const Error& error) {
    if (std::getenv("GRADLOOM_SHOW_REFUSED") != nullptr)
      std::cout << strf("{}{}: {}\n", GetParam(), numeric ? "" : " (not numeric)", error.what());
    return;
  }
  ++counts.wrong;
  ASSERT_TRUE(all_close(reference::evaluate(imported.graph, imported.inputs), expected, 1e-3, 1e-5));
  ASSERT_TRUE(all_close(run_tuned(imported.graph, imported.inputs), expected, 1e-3, 1e-5));
  --counts.wrong;
  ++counts.right;
  counts.numeric_right += numeric ? 1 : 0;

  if (!any(imported.wrt)) return;
  ++counts.differentiated;
  EXPECT_TRUE(gradients_match_differences(imported.graph, imported.inputs, imported.wrt));
  EXPECT_TRUE(tuned_gradients_match(imported, expected));
}

INSTANTIATE_TEST_SUITE_P(Onnx, NodeTest, testing::ValuesIn(case_names()), [](const auto& test) { return test.param; });

}  // namespace
}  // namespace gradloom::test
