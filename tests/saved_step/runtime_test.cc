// The small runtime's C interface, beside the full library. It replaces operator new to count calls of it.
#include "gradloom/runtime.h"

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>

#include "library/support.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(std::size_t bytes) {
  ++allocations;
  return std::malloc(std::max<std::size_t>(bytes, 1));
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace gradloom::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

std::vector<gradloom_array> views_of(const Arrays& arrays) {
  std::vector<gradloom_array> views;
  for (const auto& [name, array] : arrays) {
    views.push_back({name.c_str(), static_cast<int32_t>(array.dtype()), static_cast<int32_t>(array.shape().size()),
                     array.shape().data(), Tensor(array).data()});
  }
  return views;
}

class SavedStepTest : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder_); }
  void TearDown() override {
    gradloom_runtime_free(runtime_);
    fs::remove_all(folder_);
  }

  // From bytes that are gone at once.
  void load(const Model& model, const Arrays& data) {
    compile_step(folder_ / "step.loom", model, data, options_);
    std::ifstream file(folder_ / "step.loom", std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    ASSERT_EQ(gradloom_runtime_load_bytes(bytes.data(), bytes.size(), 2, &runtime_), GRADLOOM_OK)
        << gradloom_runtime_message();
  }

  Arrays weights() {
    Arrays all;
    gradloom_array weight;
    while (all.size() < gradloom_runtime_weight_count(runtime_) &&
           gradloom_runtime_weight(runtime_, all.size(), &weight) == GRADLOOM_OK) {
      all[weight.name] =
          Tensor::borrow(Shape(weight.shape, weight.shape + weight.rank), static_cast<float*>(weight.data)).clone();
    }
    return all;
  }

  int32_t step() { return gradloom_runtime_step(runtime_, batch_.data(), batch_.size(), &progress_); }

  fs::path folder_ = fs::path(testing::TempDir()) / ("saved-step-" + std::to_string(getpid()));
  TrainOptions options_ = {.run = {.batch_size = 8, .threads = 2}, .objective = {{{.kind = "cross-entropy"}}}};
  Arrays data_ = quadrants(8);
  std::vector<gradloom_array> batch_ = views_of(data_);
  gradloom_runtime* runtime_ = nullptr;
  gradloom_runtime_progress progress_ = {};
};

TEST_F(SavedStepTest, StepsAsATrainerDoesAndAllocatesNothing) {
  options_.micro_batches = 2;
  load(classifier(), data_);
  Trainer trainer(classifier(), options_);
  for (int i = 0; i < 3; ++i) {
    const int64_t before = allocations;
    const int32_t status = step();
    EXPECT_EQ(allocations, before);
    ASSERT_EQ(status, GRADLOOM_OK) << gradloom_runtime_message();
    EXPECT_EQ(progress_.loss, trainer.step(data_).loss);
  }
  expect_same(weights(), trainer.weights());

  const Arrays more = quadrants(19), outputs = {{"logits", Tensor(DType::kF32, {19, 4})}};
  ASSERT_EQ(gradloom_runtime_predict(runtime_, views_of(more).data(), 2, views_of(outputs).data(), 1), GRADLOOM_OK);
  EXPECT_THAT(values_of(outputs.at("logits")), near(values_of(trainer.predict(more).at("logits"))));
  EXPECT_EQ(gradloom_runtime_predict(runtime_, batch_.data(), 2, views_of(outputs).data(), 1), GRADLOOM_WRONG_CALL);
  double loss = 0;
  ASSERT_EQ(gradloom_runtime_evaluate(runtime_, views_of(more).data(), 2, &loss, nullptr), GRADLOOM_OK);
  EXPECT_NEAR(loss, trainer.evaluate(more).loss, 1e-6);
}

TEST_F(SavedStepTest, SharesCheckpointsWithATrainer) {
  load(classifier(), data_);
  Trainer trainer(classifier(), options_);
  const std::string path = folder_ / "checkpoint";
  step();
  ASSERT_EQ(gradloom_runtime_save_checkpoint(runtime_, path.c_str()), GRADLOOM_OK);
  trainer.load_checkpoint(path);
  trainer.step(data_);
  trainer.save_checkpoint(path);
  ASSERT_EQ(gradloom_runtime_load_checkpoint(runtime_, path.c_str()), GRADLOOM_OK) << gradloom_runtime_message();
  step();
  EXPECT_EQ(progress_.step, 3);
  EXPECT_EQ(progress_.loss, trainer.step(data_).loss);
  fs::resize_file(path, fs::file_size(path) - 1);
  EXPECT_EQ(gradloom_runtime_load_checkpoint(runtime_, path.c_str()), GRADLOOM_FAILED);
  expect_same(weights(), trainer.weights());
}

TEST_F(SavedStepTest, SetsAllTheWeightsThatItIsGivenOrNone) {
  load(classifier(), data_);
  Arrays expected = weights();
  const Arrays bad = {{"first.bias", floats({16}, Floats(16, 1))}, {"second.bias", floats({4}, Floats(4, NAN))}};
  EXPECT_EQ(gradloom_runtime_set_weights(runtime_, views_of(bad).data(), 2), GRADLOOM_WRONG_CALL);
  EXPECT_THAT(gradloom_runtime_message(), HasSubstr("'second.bias' is not finite"));
  expect_same(weights(), expected);
  EXPECT_EQ(gradloom_runtime_set_weights(runtime_, views_of(bad).data(), 1), GRADLOOM_OK);
  expected["first.bias"] = bad.at("first.bias");
  expect_same(weights(), expected);
}

TEST_F(SavedStepTest, IsCancelledBetweenStepsAndRefusesASecondCaller) {
  load(classifier(), data_);
  const auto on_step = [](const gradloom_runtime_progress* progress, void* context) {
    auto* runtime = static_cast<gradloom_runtime*>(context);
    EXPECT_EQ(gradloom_runtime_step(runtime, nullptr, 0, nullptr), GRADLOOM_WRONG_CALL);
    EXPECT_THAT(gradloom_runtime_message(), HasSubstr("in use"));
    if (progress->step == 3) gradloom_runtime_cancel(runtime);
  };
  EXPECT_EQ(gradloom_runtime_train(runtime_, batch_.data(), 2, 100, on_step, runtime_), GRADLOOM_CANCELLED);
  EXPECT_EQ(gradloom_runtime_steps(runtime_), 3);
  EXPECT_EQ(step(), GRADLOOM_OK);
  EXPECT_EQ(gradloom_runtime_step(nullptr, batch_.data(), 2, nullptr), GRADLOOM_WRONG_CALL);
  EXPECT_EQ(gradloom_runtime_step(runtime_, nullptr, 2, nullptr), GRADLOOM_WRONG_CALL);
}

TEST_F(SavedStepTest, ChangesNothingOnABadIndex) {
  ModelBuilder b(1);
  const Symbol normed = b.batch_norm("norm", b.input("x", {DType::kF32, {kDynamic, 2}}));
  const Symbol rows =
      b.op("Gather", {b.parameter("table", floats({2, 2}, {1, 2, 3, 5})), b.input("i", {DType::kI64, {kDynamic}})});
  data_["i"] = Tensor::of({8}, std::vector<int64_t>(8, 1));
  batch_ = views_of(data_);
  options_.micro_batches = 2;
  load(b.build({{"y", b.linear("head", normed * rows, 4)}}), data_);
  const Arrays before = weights();
  data_["i"].data<int64_t>()[7] = 2;
  EXPECT_EQ(step(), GRADLOOM_FAILED);
  EXPECT_THAT(gradloom_runtime_message(), HasSubstr("the index 2 is out of range"));
  expect_same(weights(), before);
  EXPECT_EQ(gradloom_runtime_steps(runtime_), 0);
}

TEST_F(SavedStepTest, RefusesACustomOperatorByName) {
  ModelBuilder b(1);
  b.define({.domain = "test",
            .name = "Twice",
            .forward = [](CustomOperator::Call&) {},
            .backward = [](CustomOperator::Call&) {}});
  const Model model =
      b.build({{"y", b.op("test.Twice", {b.linear("first", b.input("x", {DType::kF32, {kDynamic, 2}}), 4)})}});
  expect_refusal<Error>([&] { compile_step(folder_ / "step.loom", model, data_, options_); }, "Twice' cannot be saved");
  EXPECT_TRUE(fs::is_empty(folder_));
}

}  // namespace
}  // namespace gradloom::test
