// ONNX's own node tests, as node_cases.py wrote them. Each is right, refused or wrong, and none may be wrong.
// They run on the reference and on the tuned path.
// Choose some with --gtest_filter='*test_conv*'; set GRADLOOM_SHOW_REFUSED to see why each is refused.
#include <gmock/gmock.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "onnx/format/file.h"
#include "onnx/import/import.h"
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

// Some expect draws from NumPy's generator, which the specification does not ask for. One expects values that disagree
// with ONNX Runtime and PyTorch.
bool is_left_out(const std::string& name) {
  return name.starts_with("test_bernoulli") ||
         (name.starts_with("test_training_dropout") && name.find("zero_ratio") == std::string::npos) ||
         name == "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True";
}

// These compute a NaN, and zero times that is in the plain formula of their gradient, as it is in PyTorch's.
bool has_nan_gradient(const std::string& name) {
  const auto mentions = [&](const char* words) { return name.find(words) != std::string::npos; };
  if (name.starts_with("test_logcumsumexp_special_values") || name.starts_with("test_mod_float_edge_cases"))
    return true;
  // ONNX's function for Attention takes the softmax of a row that sees no key, and only then replaces it.
  return name.starts_with("test_attention") && name.ends_with("_expanded") &&
         std::ranges::any_of(std::array{"fullymasked", "nan_robustness", "mode3_softmax_precision", "structural_empty",
                                        "gqa_rank4_mask", "causal_padded_kv"},
                             mentions);
}

std::vector<std::string> case_names() {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(GRADLOOM_ONNX_NODE_TESTS)) names.push_back(entry.path().filename());
  std::erase_if(names, is_left_out);
  std::ranges::sort(names);
  return names;
}

Tensors read_tensors(const fs::path& folder, const char* kind, const std::vector<onnx::Port>& ports) {
  Tensors tensors;
  for (size_t i = 0; i < ports.size(); ++i) {
    check(ports[i].dtype.has_value(), "'{}' is no tensor of a supported type", ports[i].name);
    tensors.push_back(onnx::read_tensor(folder / strf("{}_{}.pb", kind, i)));
  }
  return tensors;
}

bool is_numeric(const onnx::GraphDef& graph) {
  return std::ranges::all_of(chain(graph.inputs, graph.outputs),
                             [](const onnx::Port& port) { return port.dtype && port.dtype != DType::kBF16; });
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
    EXPECT_TRUE(!ran_all || 100 * counts.numeric_right >= 98 * counts.numeric) << "under 98% are right";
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
    imported = import_case(model, read_tensors(folder, "input", model.graph.inputs));
    expected = read_tensors(folder, "output", model.graph.outputs);
  } catch (const Error& error) {
    if (std::getenv("GRADLOOM_SHOW_REFUSED") != nullptr)
      std::cout << strf("{}{}: {}\n", GetParam(), numeric ? "" : " (not numeric)", error.what());
    if (numeric) {
      EXPECT_THAT(error.what(), testing::ContainsRegex("(the operator|'.*') is not supported|it uses opset [1-6],"));
    }
    return;
  }
  ++counts.wrong;
  const double relative = expected[0].dtype() == DType::kBF16 ? 0x1p-6 : 1e-3;  // as ONNX's own runner allows
  ASSERT_TRUE(all_close(reference::evaluate(imported.graph, imported.inputs), expected, relative, 1e-5));
  ASSERT_TRUE(all_close(run_tuned(imported.graph, imported.inputs), expected, relative, 1e-5));
  --counts.wrong;
  ++counts.right;
  counts.numeric_right += numeric ? 1 : 0;

  if (!any(imported.wrt) || has_nan_gradient(GetParam())) return;
  ++counts.differentiated;
  EXPECT_TRUE(gradients_match_differences(imported.graph, imported.inputs, imported.wrt));
  EXPECT_TRUE(tuned_gradients_match(imported, expected));
}

// None if the model is refused.
std::optional<Tensors> outputs_of(const onnx::Model& model, const Tensors& inputs) {
  try {
    const ImportedCase imported = import_case(model, inputs);
    return reference::evaluate(imported.graph, imported.inputs);
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Each version of the node's operator, as the oldest opset that gradloom reads it in, with its defaults.
std::map<int64_t, const onnx::NodeDef*> versions_of(const onnx::NodeDef& node) {
  static const onnx::Model defaults = onnx::read_model(GRADLOOM_ONNX_DEFAULTS);
  std::map<int64_t, const onnx::NodeDef*> versions;
  for (const onnx::NodeDef& version : defaults.graph.nodes) {
    if (version.op_type == node.op_type && version.domain == node.domain) versions[std::stoll(version.name)] = &version;
  }
  if (node.domain.empty() && versions.begin()->first < onnx::kOldestOpset) {
    versions.emplace(onnx::kOldestOpset, std::prev(versions.upper_bound(onnx::kOldestOpset))->second);
    versions.erase(versions.begin(), versions.find(onnx::kOldestOpset));
  }
  return versions;
}

// In every version that takes the case's node, writing out the schema's defaults changes nothing, and an attribute
// that no schema has is refused by name.
TEST_P(NodeTest, AttributesAreUsedOrRefused) {
  const fs::path folder = fs::path(GRADLOOM_ONNX_NODE_TESTS) / GetParam();
  onnx::Model model = onnx::read_model(folder / "model.onnx");
  if (model.graph.nodes.size() != 1 || !is_numeric(model.graph)) return;
  const Tensors inputs = read_tensors(folder, "input", model.graph.inputs);
  onnx::NodeDef& node = model.graph.nodes[0];
  const auto given = node.attributes;
  for (const auto& [opset, defaults] : versions_of(node)) {
    SCOPED_TRACE(strf("in opset {}", opset));
    model.opsets[node.domain] = opset;
    node.attributes = given;
    const std::optional<Tensors> expected = outputs_of(model, inputs);
    if (!expected || node.inputs.size() > defaults->inputs.size()) continue;
    node.attributes.insert(defaults->attributes.begin(), defaults->attributes.end());
    const ImportedCase spelled_out = import_case(model, inputs);
    EXPECT_TRUE(all_close(reference::evaluate(spelled_out.graph, spelled_out.inputs), *expected, 1e-6, 1e-6));
    node.attributes["unheard_of"] = int64_t{0};
    EXPECT_THAT([&] { import_case(model, inputs); }, testing::ThrowsMessage<Error>(testing::HasSubstr("'unheard_of'")));
  }
}

INSTANTIATE_TEST_SUITE_P(Onnx, NodeTest, testing::ValuesIn(case_names()), [](const auto& test) { return test.param; });

}  // namespace
}  // namespace gradloom::test
