#include <regex>

#include "support.h"

namespace gradloom::test {
namespace {

// Of the sum of the output, in the model as it is built and as it is read back.
Floats gradient_of(const Model& model, const Arrays& data, const std::string& name, const RunOptions& run = {}) {
  const GradientOptions options = {.run = run, .objective = {.losses = {{"model"}}}, .wrt = {name}};
  return values_of(gradients(model, data, options).at(name));
}
Model reread(const Model& model) { return Model(model.to_bytes()); }

TEST(Builder, KnowsEachSymbolsTypeAndWhichAxesFollowTheBatch) {
  ModelBuilder b;
  const Symbol image =
      b.conv("conv", b.input("x", {DType::kF32, {kDynamic, 3, 8, 8}}), 4, 3, {.stride = 2, .padding = 1});
  EXPECT_EQ(image.type().shape, (Shape{kDynamic, 4, 4, 4}));
  const Symbol words = b.embedding("table", b.input("ids", {DType::kI64, {kDynamic, 5}}), 100, 6);
  EXPECT_EQ(b.layer_norm("norm", words).type().shape, (Shape{kDynamic, 5, 6}));
  const Symbol flat = b.op("Flatten", {image});
  const Model model = b.build({{"y", b.linear("head", flat, 2) + b.linear("head", 2 * flat, 2)}});
  EXPECT_THAT(model.weights(), testing::ElementsAre(testing::Key("conv.bias"), testing::Key("conv.weight"),
                                                    testing::Key("head.bias"), testing::Key("head.weight")));
  EXPECT_THAT(values_of(model.weights().at("head.weight")), testing::Each(testing::FloatNear(0, 0.125F)));
}

TEST(Builder, DrawsParametersOfTheStatedVariance) {
  using Kind = Initializer::Kind;
  for (const auto& [kind, variance] : {std::pair(Kind::kUniform, 4.0 / 3),
                                       {Kind::kNormal, 4.0},
                                       {Kind::kXavier, 8.0 / 300},
                                       {Kind::kKaiming, 8.0 / 100}}) {
    ModelBuilder b;
    double squares = 0;
    for (const float x : values_of(b.build({{"y", b.parameter("w", {200, 100}, {kind, 2})}}).weights().at("w")))
      squares += x * x;
    EXPECT_NEAR(squares / 20000 / variance, 1, 0.05);
  }
}

TEST(Builder, HasFunctionsAndControlFlow) {
  ModelBuilder b;
  const Symbol x = b.input("x", {DType::kF32, {3}});
  const Symbol w = b.parameter("w", floats({}, {2}));
  const Symbol zero = b.constant(floats({}, {0}));
  const Arrays data = {{"x", floats({3}, {1, 2, 3})}};
  const auto check = [&](const Symbol& y, float value, float slope) {
    const Model model = reread(b.build({{"y", y}}));
    EXPECT_EQ(values_of(run(model, data).at("y")), Floats{value});
    EXPECT_EQ(gradient_of(model, data, "w"), Floats{slope});
  };
  const ModelBuilder::Body update = [&](const Symbols& s) { return Symbols{w * s[0] + s[1]}; };
  const Symbol scanned = b.scan({zero}, {x}, [&](const Symbols& s) { return b.call("update", s, update); })[0];
  check(scanned, 11, 6);
  check(b.call("update", {scanned, zero}, update)[0], 22, 23);
  const auto is_small = [&](const Symbol& s) { return b.op("Less", {s, zero + 30}); };
  check(b.branch(is_small(scanned), [&] { return Symbols{w * w}; }, [&] { return Symbols{w}; })[0], 4, 4);
  check(b.loop(is_small(scanned), 10, {scanned},
               [&](const Symbols& s) { return Symbols{is_small(s[0] * w), s[0] * w}; })[0],
        44, 68);
}

TEST(Builder, WritesALoss) {
  ModelBuilder b;
  const Symbol error = b.input("y", {DType::kF32, {kDynamic, 1}}) - b.input("wanted", {DType::kF32, {kDynamic, 1}});
  const auto loss =
      std::make_shared<Model>(b.build({{"loss", b.op("ReduceMean", {error * error * error}, {{"keepdims", 0}})}}));
  ModelBuilder m;
  const Model model = m.build({{"y", m.input("x", {DType::kF32, {kDynamic, 1}}) * m.parameter("w", floats({}, {2}))}});
  const Arrays data = {{"x", floats({1, 1}, {3})}, {"wanted", floats({1, 1}, {4})}};
  EXPECT_EQ(values_of(gradients(model, data, {.objective = {.loss_model = loss}}).at("w")), Floats{36});
}

TEST(Builder, RefusesAMistakeAndGoesOn) {
  ModelBuilder b;
  const Symbol x = b.input("x", {DType::kF32, {kDynamic, 3, 2, 2}});
  expect_refusal([&] { b.conv("conv", x, 4, 5); }, "Conv");
  expect_refusal([&] { b.op("MatMul", {x, b.constant(floats({3}, {1, 2, 3}))}); }, "inner lengths differ");
  expect_refusal([&] { b.op("Nonesuch", {x}); }, "not supported");
  expect_refusal([&] { b.op("Softmax", {x}, {{"axes", 0}}); }, "axes");
  expect_refusal([&] { b.call("f", {x}, [&](const Symbols& s) { return Symbols{b.conv("conv", s[0], 9, 1), {}}; }); },
                 "empty");
  expect_refusal([&] { b.input("x", {}); }, "taken");
  expect_refusal([&] { x + ModelBuilder().input("z", {}); }, "another builder");
  expect_refusal([&] { Symbol() + 1; }, "empty");
  Symbol inner;
  b.call("f", {x}, [&](const Symbols& s) { return Symbols{inner = -s[0]}; });
  expect_refusal([&] { inner + 1; }, "inside a body");
  EXPECT_EQ(b.conv("conv", x, 4, 1).type().shape, (Shape{kDynamic, 4, 2, 2}));
}

TEST(Builder, KeepsStagesApart) {
  ModelBuilder b;
  Symbol y = b.op("Exp", {b.input("x", {DType::kF32, {1}})});
  b.scope({.stage = 3, .shard_axis = 0}, [&] { y = y * b.parameter("w", floats({1}, {2})); });
  const std::vector<std::byte> bytes = b.build({{"y", y}}).to_bytes();
  EXPECT_THAT(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()),
              testing::HasSubstr("gradloom.shard_axis"));
  std::string text;
  const CustomPass look = {"look", [&](const std::string& graph) { return text = graph; }};
  run(Model(bytes), Arrays{{"x", floats({1}, {0})}}, {.custom_passes = {look}});
  EXPECT_THAT(text, testing::ContainsRegex("mul[^\n]*placement=3"));
}

// Rounds to a multiple of `step`, and lets the gradient through.
CustomOperator quantizer() {
  return {.domain = "test",
          .name = "Quantize",
          .forward =
              [](CustomOperator::Call& call) {
                const auto step = static_cast<float>(std::get<double>(call.attributes.at("step")));
                std::ranges::transform(values_of(call.inputs[0]), call.outputs[0].data<float>(),
                                       [&](float x) { return step * std::round(x / step); });
              },
          .backward =
              [](CustomOperator::Call& call) {
                std::ranges::copy(values_of(call.output_gradients[0]), call.input_gradients[0].data<float>());
              }};
}

TEST(CustomOperator, HasItsOwnGradientAndCanBeDefinedForAFile) {
  ModelBuilder b;
  b.define(quantizer());
  const Symbol q = b.op("test.Quantize", {b.input("x", {DType::kF32, {1}}) * b.parameter("w", floats({1}, {1.1F}))},
                        {{"step", 0.5}});
  const Model model = b.build({{"y", q * q}});
  const Arrays data = {{"x", floats({1}, {3})}};
  EXPECT_EQ(values_of(run(model, data).at("y")), Floats{3.5F * 3.5F});
  const CustomPass unchanged = {"unchanged", [](const std::string& graph) { return graph; }};
  EXPECT_EQ(gradient_of(model, data, "w", {.custom_passes = {unchanged}}), Floats{21});

  Model file = reread(model);
  expect_refusal<Error>([&] { run(file, data); }, "test.Quantize");
  CustomOperator forward_only = quantizer();
  forward_only.backward = nullptr;
  file.define(forward_only);
  EXPECT_EQ(values_of(run(file, data).at("y")), Floats{3.5F * 3.5F});
  expect_refusal<Error>([&] { gradient_of(file, data, "w"); }, "'Quantize' has no gradient");
}

TEST(Scopes, GiveAParallelRunItsStagesAndSplits) {
  ModelBuilder b;
  Symbol x = b.input("x", {DType::kF32, {kDynamic, 2}});
  b.scope({.shard_axis = 0}, [&] { x = b.op("Relu", {b.linear("first", x, 8)}); });
  x = b.linear("second", x, 64);
  b.scope({.stage = 1}, [&] { x = b.linear("third", x, 4); });
  const Model model = b.build({{"logits", x}});
  TrainOptions options = {.objective = {{{.kind = "cross-entropy"}}}, .parallel = {.tensor = 2, .pipeline = 2}};
  for (const TrainingPlan::Parameter& parameter : plan(model, quadrants(8), {}, options).parameters) {
    EXPECT_EQ(parameter.stages, std::vector{parameter.name.starts_with("third") ? 1 : 0}) << parameter.name;
    if (parameter.name == "first.weight") {
      EXPECT_EQ(parameter.split_axis, 0);
    }
  }
  options.parallel.pipeline = 3;
  EXPECT_THAT(plan(model, quadrants(8), {}, options).blockers,
              testing::ElementsAre(testing::HasSubstr("marks 2 stages")));
}

TEST(CustomPass, RewritesTheGraphBeforeItIsDifferentiated) {
  ModelBuilder b;
  const Model model =
      b.build({{"y", b.op("Sin", {b.input("x", {DType::kF32, {1}}) * b.parameter("w", floats({1}, {0}))})}});
  const Arrays data = {{"x", floats({1}, {3})}};
  const auto replacing = [](const char* pattern, const char* by) {
    return RunOptions{.custom_passes = {{"mine", [=](const std::string& graph) {
                                           return std::regex_replace(graph, std::regex(pattern), by);
                                         }}}};
  };
  EXPECT_EQ(gradient_of(model, data, "w", replacing("= sin", "= neg")), Floats{-3});
  expect_refusal<Error>([&] { gradient_of(model, data, "w", replacing("= sin", "= sine")); }, "the pass 'mine'");
  expect_refusal<Error>([&] { gradient_of(model, data, "w", replacing("return [^\n]*", "return %0")); },
                        "changed the graph's outputs");
}

}  // namespace
}  // namespace gradloom::test
