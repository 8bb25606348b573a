// ONNX's node tests and their gradient graphs, emitted and imported again.
#include <filesystem>

#include "emit/round_trip.h"
#include "onnx/format/file.h"
#include "support/onnx_cases.h"

namespace gradloom::test {
namespace {

namespace fs = std::filesystem;

// Empty if the importer refuses the case, which is the conformance test's concern.
std::optional<ImportedCase> read_case(const fs::path& folder) {
  try {
    const onnx::Model model = onnx::read_model(folder / "model.onnx");
    Tensors inputs;
    for (size_t i = 0; i < model.graph.inputs.size(); ++i) {
      if (!model.graph.inputs[i].dtype) return std::nullopt;
      inputs.push_back(onnx::read_tensor(folder / strf("input_{}.pb", i)));
    }
    return import_case(model, inputs);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void check_case(const ImportedCase& imported) {
  EXPECT_TRUE(survives_emission(imported.graph, imported.inputs, imported.wrt));
  if (!any(imported.wrt)) return;
  EXPECT_TRUE(survives_emission(gradient_graph(imported.graph, imported.wrt),
                                chain(imported.inputs, cotangents_for(imported.graph)), {}))
      << "as a gradient graph";
}

TEST(Emit, KeepsTheValuesAndGradientsOfOnnxNodeTests) {
  int count = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(GRADLOOM_ONNX_NODE_TESTS)) {
    const std::optional<ImportedCase> imported = read_case(entry.path());
    if (!imported) continue;
    const std::string name = entry.path().filename();
    // The opset that is emitted shifts only unsigned integers, and the others are refused.
    if (name.starts_with("test_bitshift") && !is_unsigned(imported->inputs[0].dtype())) continue;
    SCOPED_TRACE(name);
    EXPECT_NO_THROW(check_case(*imported));
    ++count;
  }
  RecordProperty("cases", count);
  EXPECT_GT(count, 1000);
}

}  // namespace
}  // namespace gradloom::test
