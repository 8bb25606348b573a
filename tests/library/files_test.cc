#include <unistd.h>

#include <filesystem>

#include "support.h"

namespace gradloom::test {
namespace {

namespace fs = std::filesystem;

class Outputs : public testing::Test {
 protected:
  Outputs() { fs::create_directory(folder_); }
  ~Outputs() override { fs::remove_all(folder_); }

  const fs::path folder_ = fs::temp_directory_path() / ("gradloom-outputs-" + std::to_string(getpid()));
  TrainOptions options_ = {.objective = {.losses = {{"cross-entropy"}}}, .steps = 3};
};

TEST_F(Outputs, SpareTheFilesOfTheModelAndTheData) {
  const std::string file = folder_ / "model.onnx";
  const std::string arrays = folder_ / "data.npz";
  classifier().save(file);
  write_arrays(arrays, quadrants(8));
  Model model(file);
  const Dataset data = read_dataset({{arrays}}, model, {.losses = options_.objective.losses});
  for (const std::string& input : {file, arrays}) {
    options_.trace_file = input;
    expect_refusal<Error>([&] { train(model, data, {}, options_); }, "it is the input");
    expect_refusal<Error>([&] { plan(model, data, {}, options_, input); }, "it is the input");
    expect_refusal<Error>([&] { write_predictions(input, model, data); }, "it is the input");
  }
  expect_refusal<Error>([&] { model.save(file); }, "it is the input");
}

TEST_F(Outputs, ATraceThatFailsLeavesTheWeightsTrained) {
  Model expected = classifier();
  train(expected, quadrants(8), {}, options_);
  Model model = classifier();
  options_.trace_file = folder_ / "trace.json";
  const Observer remover = {.on_step = [&](const Progress& /*progress*/) { fs::remove_all(folder_); }};
  const TrainResult result = train(model, quadrants(8), {}, options_, remover);
  EXPECT_THAT(result.failures, testing::ElementsAre(testing::HasSubstr("trace.json")));
  expect_same(model.weights(), expected.weights());
}

}  // namespace
}  // namespace gradloom::test
