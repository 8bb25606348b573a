#include "support.h"

namespace gradloom::test {
namespace {

TrainOptions options() {
  return {.run = {.batch_size = 64},
          .objective = {.losses = {{"cross-entropy"}}},
          .optimizer = {.learning_rate = 0.05, .schedule = "cosine"},
          .steps = 40,
          .shuffle = false};
}

TEST(Trainer, StepsAsTheWholeLoopDoes) {
  const Arrays data = quadrants(64);
  Model looped = classifier();
  train(looped, data, {}, options());
  Trainer trainer(classifier(), options());
  EXPECT_THAT(trainer.names(), testing::ElementsAre("x", "target"));
  while (trainer.steps() < 40) trainer.step(data);
  expect_same(trainer.model().weights(), looped.weights());
  EXPECT_GT(trainer.evaluate(data).accuracy, 0.95);
  const Arrays inputs = {{"x", data.at("x")}};
  expect_same(trainer.predict(inputs), predict(looped, inputs));
  expect_same(trainer.predict(inputs), run(Model(looped.to_bytes()), inputs));
  expect_refusal([&] { trainer.step(data); }, "the schedule has ended");
}

TEST(Trainer, GoesOnFromACheckpointToTheSameBits) {
  const Arrays data = quadrants(64);
  const std::string path = testing::TempDir() + "trainer_test.safetensors";
  TrainOptions chosen = options();
  chosen.run.precision = Precision::kFp16;
  chosen.tuning.freeze = {"first.bias"};
  chosen.optimizer.average_decay = 0.9;
  for (const int before : {0, 3}) {
    Trainer first(classifier(), chosen);
    first.set_weights({{"first.bias", floats({16}, Floats(16, 0.5))}});
    for (int i = 0; i < before; ++i) first.step(data);
    first.save_checkpoint(path);
    const double loss = first.step(data).loss;
    const Arrays weights = first.model().weights();
    Trainer second(classifier(), chosen);
    for (Trainer* trainer : {&second, &first}) {
      trainer->load_checkpoint(path);
      EXPECT_EQ(trainer->steps(), before);
      EXPECT_EQ(trainer->step(data).loss, loss);
      expect_same(trainer->model().weights(), weights);
    }
  }
  Trainer other(classifier(), options());
  expect_refusal<Error>([&] { other.load_checkpoint(path); }, "--precision");
  std::remove(path.c_str());
}

TEST(Trainer, RefusesABadCallAndChangesNothing) {
  const Arrays data = quadrants(4);
  TrainOptions chosen = options();
  chosen.micro_batches = 2;
  Trainer trainer(classifier(), chosen);
  Trainer untouched(classifier(), chosen);
  const auto with = [&](const char* name, const Tensor& array) {
    return [&trainer, batch = Arrays{{name, array}, *data.begin(), *data.rbegin()}] { trainer.step(batch); };
  };
  for (int round = 0; round < 2; ++round) {
    expect_refusal<Error>(with("x", floats({4, 3}, Floats(12))), "[4,3]");
    expect_refusal(with("x", Tensor::borrow<float>({4, 2}, nullptr)), "no memory");
    expect_refusal<Error>(with("x", floats({4, 2}, Floats(8, NAN))), "'x'");
    expect_refusal<Error>(with("target", Tensor::of<std::int64_t>({4}, {0, 1, 2, -1})), "sample 3");
    expect_refusal<Error>(with("target", Tensor::of<std::int64_t>({3}, {0, 1, 2})), "3 samples");
    expect_refusal<Error>([&] { trainer.step({{"x", data.at("x")}}); }, "no array for 'target'");
    expect_refusal([&] { trainer.set_weights({{"first.bias", floats({16}, Floats(16))}, {"second.bais", {}}}); },
                   "second.bias");
    expect_refusal([&] { trainer.set_weights({{"second.bias", floats({3}, Floats(3))}}); }, "[3]");
    EXPECT_EQ(trainer.step(data).loss, untouched.step(data).loss);
  }
  expect_same(trainer.weights(), untouched.weights());
  const Trainer moved = std::move(trainer);
  expect_refusal([&] { trainer.steps(); }, "moved from");  // NOLINT(*-use-after-move,*.Move)
}

TEST(Trainer, PredictsWithTheWeightsThatWereSetDespiteAnAverage) {
  TrainOptions chosen = options();
  chosen.optimizer.average_decay = 0.9;
  Trainer trainer(classifier(), chosen);
  trainer.step(quadrants(8));
  trainer.set_weights({{"second.weight", floats({4, 16}, Floats(64))}, {"second.bias", floats({4}, {1, 2, 3, 4})}});
  EXPECT_EQ(values_of(trainer.predict(quadrants(1)).at("logits")), (Floats{1, 2, 3, 4}));
}

TEST(Trainer, GoesOnRefusingABudgetThatIsTooSmall) {
  TrainOptions chosen = options();
  chosen.run.memory_budget = 100;
  Trainer trainer(classifier(), chosen);
  for (int i = 0; i < 2; ++i) expect_refusal<Error>([&] { trainer.step(quadrants(8)); }, "too small");
}

TEST(Trainer, CanBeCancelledBetweenBatches) {
  TrainOptions chosen = options();
  int asked = 0;
  chosen.run.is_cancelled = [&] { return ++asked == 2; };
  Trainer trainer(classifier(), chosen);
  EXPECT_THROW(trainer.evaluate(quadrants(256)), Cancelled);
  EXPECT_GT(trainer.evaluate(quadrants(256)).loss, 0);
}

TEST(Model, ComesFromMemoryAndSaysWhatItTakes) {
  Model model(classifier().to_bytes());
  EXPECT_EQ(model.inputs().at(0).shape, (Shape{kDynamic, 2}));
  EXPECT_EQ(model.outputs().at(0).name, "logits");
  const Model copy = model.clone();
  model.set_weights({{"second.bias", Tensor::of<double>({4}, {1, 2, 3, 4})}});
  EXPECT_EQ(values_of(Model(model.to_bytes()).weights().at("second.bias")), (Floats{1, 2, 3, 4}));
  expect_same(copy.weights(), classifier().weights());
  const std::vector<std::byte> junk(64, std::byte{0xff});
  expect_refusal<Error>([&] { Model{junk}; }, "not an ONNX model");
}

}  // namespace
}  // namespace gradloom::test
