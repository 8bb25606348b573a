#include "support.h"

namespace gradloom::test {
namespace {

using enum Executor::Mode;
using enum GradientRequest;

// h = x w and y = h h v, with w = 2 and v = 3.
struct Chain {
  Chain() {
    const Symbol h = builder.input("x", {DType::kF32, {kDynamic, 1}}) * builder.parameter("w", floats({1}, {2}));
    hidden = h.name();
    output = h * h * builder.parameter("v", floats({1}, {3}));
  }
  Model model() const { return builder.build({{"y", output}}); }

  ModelBuilder builder;
  std::string hidden;
  Symbol output;
};

Tensor column(const Floats& values) { return floats({std::ssize(values), 1}, values); }

TEST(Executor, WritesAddsOrLeavesEachGradientInTheCallersBuffers) {
  Floats x = {1, 2};
  Floats y(2);
  Floats dw = {100};
  Floats v = {5};
  Executor executor(Chain().model(),
                    {.arguments = {{"x", Tensor::borrow({2, 1}, x.data())}, {"v", Tensor::borrow({1}, v.data())}},
                     .requests = {{"x", kWrite}, {"w", kAdd}, {"v", kNone}},
                     .gradients = {{"w", Tensor::borrow({1}, dw.data())}},
                     .outputs = {{"y", Tensor::borrow({2, 1}, y.data())}}});
  executor.forward(kTraining);
  EXPECT_EQ(y, (Floats{20, 80}));
  for (const float sum : {100.F + 820, 100.F + 1640}) {
    EXPECT_EQ(values_of(executor.backward({{"y", column({1, 10})}}).at("x")), (Floats{40, 800}));
    EXPECT_EQ(dw[0], sum);
  }
  EXPECT_FALSE(executor.gradients().contains("v"));
  x[0] = 3;
  v[0] = 1;
  executor.forward(kInference);
  EXPECT_EQ(y, (Floats{36, 16}));
  EXPECT_EQ(values_of(executor.model().weights().at("v")), Floats{1});
}

TEST(Executor, SkipsTheWorkBehindATensorThatIsFed) {
  const Chain chain;
  Executor executor(chain.model(), {.arguments = {{chain.hidden, column({5})}}, .requests = {{chain.hidden, kWrite}}});
  EXPECT_EQ(values_of(executor.forward(kTraining).at("y")), Floats{75});
  EXPECT_EQ(values_of(executor.backward().at(chain.hidden)), Floats{30});
  EXPECT_EQ(values_of(executor.gradients().at("w")), Floats{0});
}

TEST(Executor, MovesItsAuxiliaryStateOnlyInTraining) {
  ModelBuilder b;
  const Model model = b.build({{"y", b.batch_norm("norm", b.input("x", {DType::kF32, {kDynamic, 1}}))}});
  Executor executor(model.clone(), {.arguments = {{"x", column({0, 4})}}});
  EXPECT_THAT(values_of(executor.forward(kInference).at("y")), near({0, 4}, 1e-4F));
  EXPECT_THAT(values_of(executor.forward(kTraining).at("y")), near({-1, 1}));
  executor.backward({{"y", column({1, 0})}});
  executor.forward(kInference);
  EXPECT_THAT(values_of(executor.auxiliary().at("norm.running_mean")), near({0.2F}));
  EXPECT_THAT(values_of(executor.auxiliary().at("norm.running_var")), near({1.7F}));
}

TEST(Executor, GivesTrainingsGradientsAndNewRandomNumbersEachTime) {
  const Tensor x = quadrants(32).at("x");
  const Tensor head = floats({32, 4}, values_of(quadrants(64).at("x")));
  Executor executor(classifier(), {.arguments = {{"x", x}}});
  const Floats first = values_of(executor.forward(kTraining).at("logits"));
  const Arrays expected =
      gradients(classifier(), Arrays{{"x", x}, {"target", head}}, {.objective = {.losses = {{"dot"}}}});
  for (const auto& [name, gradient] : executor.backward({{"logits", head}})) {
    EXPECT_THAT(values_of(gradient), near(values_of(expected.at(name)))) << name;
  }
  EXPECT_NE(values_of(executor.forward(kTraining).at("logits")), first);
}

TEST(Executor, RunsAKernelAtATimeAndShowsTensorsAsTheyAreMade) {
  Executor executor(classifier(), {.arguments = {{"x", quadrants(8).at("x")}}});
  const Floats whole = values_of(executor.forward(kInference).at("logits"));
  std::vector<std::string> seen;
  executor.set_monitor({"Relu:*", "x"}, [&](const std::string& name, const Tensor& value) {
    seen.push_back(name + " " + std::to_string(value.shape()[1]));
    expect_refusal([&] { executor.forward(kInference); }, "in use");
  });
  std::int64_t left = executor.partial_forward(kInference);
  EXPECT_GT(left, 1);
  EXPECT_TRUE(seen.empty());
  while (left > 0) EXPECT_EQ(executor.partial_forward(kInference), --left);
  EXPECT_THAT(seen, testing::UnorderedElementsAre(testing::MatchesRegex("Relu:.* 16"), "x 2"));
  EXPECT_THAT(values_of(executor.outputs().at("logits")), near(whole));
}

TEST(Executor, SharesWeightsAndAPoolWithOneOfOtherShapes) {
  const MemoryPool pool;
  Executor one(Chain().model(), {.arguments = {{"x", column({1})}}, .requests = {{"w", kAdd}}}, {.pool = pool});
  Executor many = one.rebind({.arguments = {{"x", column(Floats(1000, 1))}}});
  const std::int64_t bytes = pool.bytes();
  EXPECT_GE(bytes, 4000);
  Tensor(one.arguments().at("w")).data<float>()[0] = 1;
  one.forward(kTraining);
  one.backward();
  many.forward(kTraining);
  expect_refusal([&] { one.backward(); }, "another executor has used the pool");
  many.backward({{"y", column(Floats(1000, 1))}});
  EXPECT_EQ(values_of(one.gradients().at("w")), Floats{6 * 1001});
  EXPECT_EQ(pool.bytes(), bytes);
}

TEST(Executor, PutsGroupsOfNodesOnDevices) {
  const Chain chain;
  Executor executor(chain.model(), {.arguments = {{"x", column({1})}}}, {.devices = {{chain.hidden, "cpu:1"}}});
  EXPECT_THAT(executor.plan(), testing::ContainsRegex("forward: 2 kernels.*cpu:1.*cpu:0.*backward"));
  EXPECT_EQ(values_of(executor.forward(kTraining).at("y")), Floats{12});
  EXPECT_EQ(values_of(executor.backward().at("w")), Floats{12});
}

TEST(Executor, AddsSixteenBitGradients) {
  ModelBuilder b;
  const Model model = b.build({{"y", -b.input("x", {DType::kF16, {1}})}});
  std::array<std::uint16_t, 3> bits = {0x3c00, 0x3c00, 0};  // 1, 1 and 0
  const auto half = [&](int i) { return Tensor(DType::kF16, {1}, {std::shared_ptr<void>(), &bits[i]}); };
  Executor executor(model.clone(), {{{"x", half(0)}}, {{"x", kAdd}}, {{"x", half(2)}}});
  executor.forward(kTraining);
  executor.backward({{"y", half(1)}});
  executor.backward({{"y", half(1)}});
  EXPECT_EQ(bits[2], 0xc000);  // -2
}

TEST(Executor, NamesEachMistakeAndGoesOn) {
  const auto bind = [](const Binding& binding, const ExecutorOptions& options = {}) {
    return [=] { Executor(Chain().model(), binding, options); };
  };
  const Arrays x = {{"x", column({1, 2})}};
  expect_refusal(bind({}), "'x' is not bound");
  expect_refusal(bind({{{"x", floats({2, 2}, Floats(4))}}}), "'x' is f32[2,2], expected f32[2,1]");
  expect_refusal(bind({{{"x", Tensor::of<double>({1, 1}, {1})}}}), "'x' is f64[1,1]");
  expect_refusal(bind({x, {{"q", kAdd}}}), "no tensor 'q'");
  expect_refusal(bind({x, {}, {{"w", column({0})}}}), "the gradient of 'w' is f32[1,1], expected f32[1]");
  expect_refusal(bind({x, {}, {}, {{"y", column({0})}}}), "the output 'y'");
  expect_refusal(bind({x, {}, {}, {{"y", x.at("x")}}}), "overlap");
  expect_refusal(bind({x}, {.outputs = {"y", "y"}}), "twice");
  expect_refusal(bind({x}, {.devices = {{"*", "tpu"}}}), "no device 'tpu'");

  Executor executor(Chain().model(), {x});
  const Arrays heads = {{"y", column({1, 1})}};
  expect_refusal([&] { executor.backward(heads); }, "needs a forward pass for training");
  executor.forward(kInference);
  expect_refusal([&] { executor.backward(heads); }, "needs a forward pass for training");
  executor.forward(kTraining);
  expect_refusal([&] { executor.backward(); }, "needs the gradient of an output");
  expect_refusal([&] { executor.backward({{"y", column({1})}}); }, "expected f32[2,1]");
  EXPECT_EQ(values_of(executor.backward(heads).at("v")), Floats{20});
}

}  // namespace
}  // namespace gradloom::test
