// These skip without a GPU. tests/cli/test_cuda.py runs them on the test device.
#include "support.h"

namespace gradloom::test {
namespace {

class OnAGpu : public testing::Test {
 protected:
  void SetUp() override {
    try {
      predict(classifier(), quadrants(2), {.device = "cuda"});
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

TEST_F(OnAGpu, AnExecutorRunsGroupsOfNodesOnEachDevice) {
  const Binding binding = {.arguments = {{"x", quadrants(4).at("x")}}};
  const Arrays heads = {{"logits", floats({4, 4}, Floats(16, 1))}};
  Executor plain(classifier(), binding);
  Executor mixed(classifier(), binding, {.run = {.device = "cuda"}, .devices = {{"Relu*", "cpu"}}});
  EXPECT_THAT(mixed.plan(), testing::ContainsRegex("cuda:0 +group.*cpu:0.*cuda:0 +group.*backward"));
  for (int pass = 0; pass < 2; ++pass) {
    EXPECT_THAT(values_of(mixed.forward(Executor::Mode::kTraining).at("logits")),
                near(values_of(plain.forward(Executor::Mode::kTraining).at("logits"))));
    const Arrays found = mixed.backward(heads);
    for (const auto& [name, gradient] : plain.backward(heads)) {
      EXPECT_THAT(values_of(found.at(name)), near(values_of(gradient), 1e-4F)) << name;
    }
  }
}

TEST_F(OnAGpu, ATrainerRunsACustomOperatorOnTheHost) {
  ModelBuilder b;
  b.define(
      {.domain = "test",
       .name = "Twice",
       .forward =
           [](CustomOperator::Call& call) { call.outputs[0].data<float>()[0] = 2 * *call.inputs[0].data<float>(); },
       .backward =
           [](CustomOperator::Call& call) {
             call.input_gradients[0].data<float>()[0] = 2 * *call.output_gradients[0].data<float>();
           }});
  const Symbol y = b.op("test.Twice", {b.input("x", {DType::kF32, {1}}) * b.parameter("w", floats({1}, {1}))});
  Trainer trainer(b.build({{"y", y}}), {.run = {.device = "cuda"},
                                        .objective = {{{.kind = "model"}}},
                                        .optimizer = {.kind = "sgd", .learning_rate = 0.5}});
  EXPECT_EQ(trainer.step({{"x", floats({1}, {3})}}).loss, 6);
  EXPECT_EQ(values_of(trainer.weights().at("w")), Floats{-2});
  trainer.set_weights({{"w", floats({1}, {5})}});
  EXPECT_EQ(trainer.step({{"x", floats({1}, {1})}}).loss, 10);
}

// The host checks an index that it is given, so this one is computed.
Model lookup() {
  ModelBuilder b(1);
  const Symbol index = b.op("Neg", {b.input("i", {DType::kI64, {kDynamic}})});
  const Symbol rows = b.op("Gather", {b.parameter("table", floats({3, 2}, {1, 2, 3, 5, 8, 13})), index});
  return b.build({{"y", b.linear("head", b.dropout(b.batch_norm("norm", rows), 0.2), 2)}});
}

TEST_F(OnAGpu, ABadIndexChangesNothing) {
  const TrainOptions options = {.run = {.device = "cuda", .precision = Precision::kBf16},
                                .objective = {{{.kind = "mse"}}}};
  const auto batch = [](std::int64_t last) {
    return Arrays{{"i", Tensor::of({3}, std::vector<std::int64_t>{0, 1, last})},
                  {"target", floats({3, 2}, Floats(6, 1))}};
  };
  Trainer spared(lookup(), options), tried(lookup(), options);
  for (int step = 0; step < 3; ++step) {
    EXPECT_EQ(tried.step(batch(2)).loss, spared.step(batch(2)).loss);
    expect_refusal<Error>([&] { tried.step(batch(7)); }, "the index -7 is out of range");
    expect_same(tried.weights(), spared.weights());
  }
}

}  // namespace
}  // namespace gradloom::test
