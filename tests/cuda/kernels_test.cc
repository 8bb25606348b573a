// Each kernel at the sizes that take it down its other paths: packs, several warps to a team, several blocks, several
// stages.
#include <cmath>

#include "compiler/operator_cases.h"
#include "cuda/harness.h"
#include "ops/ops.h"

namespace gradloom::test {
namespace {

using Input = OperatorCase::Input;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Kernels : public OnBackend {
 protected:
  void add(const OperatorCase& c, std::initializer_list<DType> types = {DType::kF32, DType::kBF16}) {
    for (const DType t : types) {
      const Graph graph = parse(c.text(t));
      expect_exact(c.text(t), graph, c.inputs(graph, random_));
    }
  }
  void add(const std::string& text) {
    const Graph graph = parse(text);
    expect_exact(text, graph, random_inputs(graph, random_));
  }

  std::string slow_paths(const Graph& graph, const RunOptions& options = {}) {
    const Compiled compiled = compile(graph, options);
    std::string found;
    for (const PlannedKernel& kernel : compiled.plan.kernels) found += kernel.slow_path;
    return found;
  }

  std::mt19937 random_{1};
};

TEST_P(Kernels, FuseStridedLoadsWithSeveralResults) {
  add(R"(graph(%x: f32[6,10,48], %row: f32[48], %column: f32[10], %t: bf16[10,6,48],
               %u: f32[48,10,6], %w: f32[6,10,60]) {
    %r = broadcast(%row) {shape=[6,10,48], axes=[0,1]}
    %c = broadcast(%column) {shape=[6,10,48], axes=[0,2]}
    %swapped = transpose(%t) {permutation=[1,0,2]}
    %wide = convert(%swapped) {to=f32}
    %turned = transpose(%u) {permutation=[2,1,0]}
    %whole_packs = slice(%w) {shape=[6,10,48], starts=[0,9,8], steps=[1,-1,1]}
    %odd = slice(%w) {shape=[6,10,48], starts=[0,0,3], steps=[1,1,1]}
    %a = mul(%x, %r) %b = add(%a, %c) %d = mul(%b, %wide) %e = sub(%d, %turned) %f = add(%e, %whole_packs)
    %g = max(%f, %odd) %less = less(%g, %x)
    return %b, %g, %less })");
  for (const char* shape : {"4096", "4098", "4099"}) {
    const Input x = {strf("T[{}]", shape)};
    add({"sub", {x, x}}, {DType::kU8, DType::kF16, DType::kF32, DType::kF64});
  }
  check_all();
}

TEST_P(Kernels, ReduceRowsColumnsAndEverything) {
  for (const char* shape : {"1,70000,1", "1,20011,1", "300,64,1", "37,1000,1", "3,9000,1", "1,2500,24", "2,1100,40",
                            "5,30,1032", "2,700,33", "1000,2,8"}) {
    add({"reduce_sum", {{strf("T[{}]", shape), 0, 1}}, "{axes=[1]}"});
    add({"reduce_max", {{strf("T[{}]", shape), -9, -1}}, "{axes=[1]}"}, {DType::kI8, DType::kF64});
  }
  add(R"(graph(%x: f32[2100,16], %y: f32[2100,16]) {
    %p = mul(%x, %y) %q = exp(%p) %s = reduce_sum(%q) {axes=[0]} %m = reduce_min(%p) {axes=[0]}
    return %q, %s, %m })");
  // More totals than shared memory would hold if each had its own.
  Builder builder;
  Value term = builder.input({DType::kF64, {64, 32}});
  Values totals;
  for (int i = 0; i < 30; ++i) totals.push_back(reduce_sum(term = sin(term), {0}));
  const Graph many = builder.finish(totals);
  expect_exact("many totals", many, random_inputs(many, random_));
  check_all();
}

TEST_P(Kernels, WorkOnRowsOfEveryLength) {
  for (const auto& [rows, columns] :
       {std::pair(300, 10), {2048, 1}, {70, 64}, {19, 768}, {5, 1031}, {3, 4096}, {2, 16392}, {2, 16411}, {1100, 8}}) {
    const Input x = {strf("T[{},{}]", rows, columns)}, vector = {strf("T[{}]", columns)};
    const Input labels = {strf("i64[{}]", rows), -1, static_cast<double>(columns)};
    const std::initializer_list<DType> types = {rows % 2 == 0 ? DType::kF32 : DType::kF16, DType::kBF16};
    add({"softmax", {x}}, types);
    add({"log_softmax", {x}}, types);
    add({"cross_entropy", {x, labels}, "{ignore_index=-1}"}, types);
    add({"cross_entropy_grad", {x, labels, {strf("T[{}]", rows)}}, "{ignore_index=-1}"}, types);
    add({"layer_norm", {x, vector, vector}, "{epsilon=0.1}"}, types);
    add({"layer_norm_grad", {x, vector, x}, "{epsilon=0.1}", 3}, types);
    add({"rms_norm", {x, vector}, "{epsilon=0.1}"}, types);
    add({"rms_norm_grad", {x, vector, x}, "{epsilon=0.1}", 2}, types);
    add({"moments", {x}, "", 2}, types);
  }
  check_all();
}

TEST_P(Kernels, GiveNanOnlyInTheRowsThatHaveNoSoftmax) {
  const Graph graph = parse("graph(%x: f32[4,2]) { %p = softmax(%x) %l = log_softmax(%x) return %p, %l }");
  expect_exact("softmax", graph,
               {from_doubles(graph.type(0), {1, -INFINITY, NAN, 1, INFINITY, 1, -INFINITY, -INFINITY})});
  check_all();
}

TEST_P(Kernels, FindASmallVarianceAboutALargeMean) {
  const OperatorCase c = {"moments", {{"f32[9000,8]", 999, 1001}}, "", 2};
  const Graph graph = parse(c.text(DType::kF32));
  const Tensors inputs = c.inputs(graph, random_);
  // f32 holds the means to 6e-5. A difference of mean squares would be off by a fifth.
  expect("moments", compile(graph), inputs, exact_outputs(graph, inputs), 2e-5);
  check_all();
}

TEST_P(Kernels, MovePacks) {
  add({"pad", {{"T[5,9,32]"}, {"T[]"}}, "{shape=[7,20,48], starts=[6,1,8], steps=[-1,2,1]}"});
  add({"pad", {{"T[50,32]"}, {"T[]"}}, "{shape=[50,48], starts=[0,3], steps=[1,1]}"});
  add({"concat", {{"T[40,2,8]"}, {"T[40,0,8]"}, {"T[40,3,8]"}}, "{axis=1}"});
  std::vector<Input> parts;
  for (int i = 0; i < 70; ++i) parts.push_back({strf("T[3,{}]", i % 4)});
  add({"concat", parts, "{axis=1}"});
  add({"gather", {{"T[2,50,24]"}, {"i64[7,11]", -50, 50}}, "{axis=1}"});
  add(R"(graph(%x: f32[50,24], %i: i64[77]) { %y = gather(%x, %i) {axis=0} %z = convert(%y) {to=f16} return %z })");
  check_all();
}

TEST_P(Kernels, ScatterToPopularRowsAndRareOnes) {
  for (const char* op : {"scatter", "scatter_add", "scatter_mul", "scatter_max", "scatter_min"}) {
    add({op, {{"T[2,3,8]"}, {"i64[700]", -3, 3}, {"T[2,700,8]"}}, "{axis=1}"}, {DType::kI32, DType::kF64});
    add({op, {{"T[900]"}, {"i64[1100]", -900, 900}, {"T[1100]"}}, "{axis=0}"}, {DType::kF32});
  }
  add({"scatter_add", {{"T[1,16]"}, {"i64[4200]", 0, 1}, {"T[4200,16]", 0, 1}}, "{axis=0}"});
  add(R"(graph(%x: f32[9,32], %i: i64[130], %u: bf16[130,32]) {
    %w = convert(%u) {to=f32} %y = scatter_add(%x, %i, %w) {axis=0} return %y })");
  check_all();
}

TEST_P(Kernels, SortAndAccumulateInSeveralPasses) {
  add({"arg_sort", {{"T[2,4500]"}}, "{descending=1}"}, {DType::kI8, DType::kBF16});
  add({"arg_sort", {{"T[3,513]"}}, "{descending=0}"}, {DType::kF64});
  add({"arg_sort", {{"T[5,1]"}}, "{descending=0}"}, {DType::kF32});
  for (const int descending : {0, 1}) {
    const Graph graph =
        parse(strf("graph(%x: f32[7]) {{ %y = arg_sort(%x) {{descending={}}} return %y }}", descending));
    expect_exact("NaN and zeros", graph, {from_doubles(graph.type(0), {NAN, 0, INFINITY, -0.0, NAN, -1, 0})});
  }
  add({"cum_sum", {{"T[2,1100,3]", 0, 1}}, "{axis=1}"}, {DType::kI16, DType::kF16, DType::kF32});
  add({"cum_sum", {{"T[40000]", 0, 1}}, "{axis=0}"}, {DType::kF32});
  check_all();
}

TEST_P(Kernels, UnpoolThroughTheWindowOrWithoutIt) {
  const auto pooling = [](const Type& x, const Window& window) {
    Builder builder;
    const Value input = builder.input(x);
    const Values pooled = max_pool(input, window);
    const Value dx = builder.add(op::kMaxUnpool, {builder.input(pooled[0].type()), pooled[1]},
                                 pooled[0].attributes().with(attr::kShape, x.shape));
    return builder.finish({pooled[0], pooled[1], dx});
  };
  const Graph overlapping = pooling({DType::kBF16, {2, 11, 9, 16}}, {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}});
  const Graph dilated =
      pooling({DType::kF32, {2, 5, 6, 7, 3}}, {{2, 1, 3}, {1, 3, 2}, {2, 1, 2}, {1, 0, 2}, {0, 0, 1}});
  const Graph in_padding = pooling({DType::kF32, {2, 5, 3}}, {{2}, {1}, {1}, {3}, {2}});
  EXPECT_EQ(slow_paths(overlapping) + slow_paths(dilated), "");
  EXPECT_THAT(slow_paths(in_padding), HasSubstr("unpooling"));
  for (const Graph* graph : {&overlapping, &dilated, &in_padding}) {
    Tensors inputs = random_inputs(*graph, random_);
    std::vector<double> x = to_doubles(inputs[0]);
    for (size_t i = 0; i < x.size(); i += 7) x[i] = i % 3 == 0 ? NAN : -INFINITY;
    inputs[0] = from_doubles(type_of(inputs[0]), x);
    expect_exact(to_string(graph->type(0)), *graph, inputs);
  }
  check_all();
}

TEST_P(Kernels, UpdateStateInPlaceOnlyWhereEachElementIsItsOwn) {
  const Graph graph = parse(R"(graph(%w: f32[64,64], %m: f32[64,64], %g: f32[64,64]) {
    %next_m = add(%m, %g) %t = transpose(%w) {permutation=[1,0]} %next_w = sub(%t, %next_m)
    return %next_w, %next_m })");
  const StateUpdates updates = {{0, 0}, {1, 1}};
  Compiled compiled = compile(graph, {}, updates);
  EXPECT_EQ(compiled.plan.task.arena_bytes(), graph.type(0).bytes());
  const Tensors inputs = random_inputs(graph, random_);
  EXPECT_TRUE(all_close(run(compiled, inputs, 0, updates), exact_outputs(graph, inputs), 0, 2e-6));
}

TEST_P(Kernels, ReachPastTwoBillionElements) {
  constexpr int64_t kStep = (int64_t{1} << 30) + 1;
  Builder builder;
  const Value x = builder.input({DType::kU8, {2 * kStep + 1}});
  Compiled compiled = compile(builder.finish({slice(x, Shape{3}, {0}, {kStep})}));
  const auto input = driver_->allocate(2 * kStep + 1, Device::Memory::kPinned);
  const auto output = driver_->allocate(3, Device::Memory::kPinned);
  for (int i = 0; i < 3; ++i) static_cast<char*>(input.get())[i * kStep] = "far"[i];
  compiled.plan.task.run(std::array{input.get()}, std::array{output.get()}, nullptr);
  backend_->finish();
  EXPECT_EQ(std::string(static_cast<char*>(output.get()), 3), "far");
}

// Too large to run here, but their grids must be legal and their texts must build.
TEST_P(Kernels, BuildAtTheSizesOfLargeModels) {
  const std::string window = "size=[3,3], strides=[2,2], dilations=[1,1], pads_begin=[1,1], pads_end=[1,1]";
  for (const int64_t rows : {16384, 1 << 22}) {
    const Input x = {strf("bf16[{},768]", rows)}, tokens = {strf("i64[{}]", rows)};
    const Input logits = {strf("T[{},50257]", rows / 4)}, images = {strf("T[{},112,112,64]", rows / 64)};
    for (const OperatorCase& c : std::vector<OperatorCase>{
             {"gelu_grad", {x, x}},
             {"softmax", {x}},
             {"layer_norm_grad", {x, {"T[768]"}, x}, "{epsilon=0.00001}", 3},
             {"cross_entropy_grad",
              {logits, {strf("i64[{}]", rows / 4)}, {strf("T[{}]", rows / 4)}},
              "{ignore_index=-1}"},
             {"reduce_sum", {x}, "{axes=[0]}"},
             {"gather", {{"T[50257,768]"}, tokens}, "{axis=0}"},
             {"scatter_add", {{"f32[50257,768]"}, tokens, {strf("f32[{},768]", rows)}}, "{axis=0}"},
             {"moments", {images}, "", 2},
             {"max_pool", {images}, "{" + window + "}", 2}}) {
      EXPECT_NO_THROW(compile(parse(c.text(DType::kBF16)))) << c.text(DType::kBF16);
    }
  }
  add({"neg", {{"T[1]"}}});  // which has the test device build all the others
  check_all();
}

TEST_P(Kernels, ReportAnIndexOrALabelOutOfRangeOnce) {
  const std::string index = "the index {} is out of range: expected 0 to 1, or a negative one down to -2";
  const std::string label = "the label {} is out of range: expected 0 to 1, or -100 to ignore";
  for (const auto& [node, message] : {std::pair("gather(%x, %i) {axis=0}", index),
                                      {"scatter_add(%x, %i, %x) {axis=1}", index},
                                      {"cross_entropy(%x, %i) {ignore_index=-100}", label},
                                      {"cross_entropy_grad(%x, %i, %d) {ignore_index=-100}", label}}) {
    const Graph graph =
        parse(strf(R"(graph(%x: f32[2,2], %i: i64[2], %d: f32[2]) {{ %y = {} source="n" return %y }})", node));
    Compiled compiled = compile(graph);
    const auto run_with = [&](int64_t value) {
      run(compiled, {zeros(graph.type(0)), from_ints(graph.type(1), {0, value}), zeros(graph.type(2))});
    };
    for (const int64_t value : {int64_t{2}, int64_t{-3}, int64_t{1} << 32, INT64_MAX, INT64_MIN}) {
      const std::string expected = "node 'n': " + format_arguments(message, fmt::make_format_args(value));
      EXPECT_THAT([&] { run_with(value); }, ThrowsMessage<Error>(expected)) << node;
      EXPECT_NO_THROW(run_with(1)) << node;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, Kernels, testing::Values(Target::kHost, Target::kGpu), testing::PrintToStringParamName());

class Products : public Kernels {
 protected:
  // Values and gradients, against those of the reference in float64.
  void add_step(const std::string& text) {
    const Graph forward = parse(text);
    const Tensors inputs = random_inputs(forward, random_);
    const Tensors outputs = exact_outputs(forward, inputs);
    const Tensors seeded = chain(inputs, random_cotangents(outputs, random_));
    Flags wrt(inputs.size(), true);
    for (size_t i = 0; i < wrt.size(); ++i) wrt[i] = forward.input_names[i] != "mask";
    const Graph backward = gradient_graph(forward, wrt);
    const Tensors gradients = exact_outputs(backward, seeded);
    for (const auto& [precision, dtype] : {std::pair(Precision::kFp32, DType::kF32),
                                           {Precision::kBf16, DType::kBF16},
                                           {Precision::kFp16, DType::kF16}}) {
      const std::string label = strf("{} in {}", text, dtype);
      expect(label, compile(forward, {.precision = precision}), inputs, outputs, rounding_of(dtype));
      expect("the gradients of " + label, compile(backward, {.precision = precision}), seeded, gradients,
             rounding_of(dtype));
    }
  }
};

TEST_P(Products, AddTheirAddendsInEachPrecision) {
  add_step(R"(graph(%x: f32[40,24], %w: f32[32,24], %b: f32[32], %v: f32[32,24]) {
    %h = matmul(%x, %w, %b) {transpose_a=0, transpose_b=1} %t = tanh(%h) %s = sin(%x)
    %p = matmul(%t, %v) {transpose_a=0, transpose_b=0} %y = add(%p, %s) return %y })");
  add({"matmul", {{"T[2,5000,3]", 0, 1}, {"T[2,5000,4]", 0, 1}, {"T[4]"}}, "{transpose_a=1, transpose_b=0}"});
  check_all();
}

TEST_P(Products, AddAnF32MatrixBeforeTheyRound) {
  const Graph graph = parse(R"(graph(%x: bf16[1,1], %z: f32[1,1]) {
    %a = convert(%x) {to=f32} %p = matmul(%a, %a, %z) {transpose_a=0, transpose_b=0} %y = convert(%p) {to=bf16}
    return %y })");
  const Tensors inputs = {filled(graph.type(0), 1), filled(graph.type(1), 0x1p-12 - 1)};
  expect("cancellation", compile(graph), inputs, {filled(graph.type(0), 0x1p-12)}, 0);
  check_all();
}

TEST_P(Products, LeaveF32ActivationsUnroundedBesideWeightsStoredInSixteenBits) {
  const Graph graph = parse(R"(graph(%x: f32[1,5,8], %w: f16[1,8,8], %k: f16[4,8,1]) {
    %a = convert(%w) {to=f32} %b = convert(%k) {to=f32} %p = matmul(%x, %a) {transpose_a=0, transpose_b=0}
    %c = conv(%x, %b) {groups=1, size=[1], strides=[1], dilations=[1], pads_begin=[0], pads_end=[0]}
    return %p, %c })");
  const Tensors inputs = random_inputs(graph, random_);
  expect("stored weights", compile(graph), inputs, exact_outputs(graph, inputs), rounding_of(DType::kF32));
  check_all();
}

TEST_P(Products, ConvolveInEachPassWithTheLibrarysWeights) {
  add_step(R"(graph(%x: f32[3,9,8,8], %w: f32[16,4,3,2], %u: f32[16,1,3,3], %v: f32[8,16,1,1]) {
    %a = conv(%x, %w) {groups=2, size=[3,2], strides=[2,1], dilations=[1,2], pads_begin=[1,0], pads_end=[1,2]}
    %b = conv(%a, %u) {groups=16, size=[3,3], strides=[1,1], dilations=[1,1], pads_begin=[1,1], pads_end=[1,1]}
    %y = conv(%b, %v) {groups=1, size=[1,1], strides=[1,2], dilations=[1,1], pads_begin=[0,0], pads_end=[0,0]}
    return %y })");
  const std::string line = "size=[2], strides=[1], dilations=[1], pads_begin=[0], pads_end=[0]";
  add({"conv_weight_grad", {{"T[3,2001,2]", 0, 1}, {"T[3,2000,3]", 0, 1}}, "{groups=1, shape=[3,2,2], " + line + "}"});
  check_all();
}

TEST_P(Products, AttendWithAMaskAndSharedHeads) {
  add_step(R"(graph(%q: f32[2,16,4,8], %k: f32[2,24,2,8], %v: f32[2,24,2,8], %mask: f32[2,1,16,24]) {
    %y = attention(%q, %k, %v, %mask) {scale=0.35} return %y })");
  check_all();
}

TEST_P(Products, TellAFiniteMaskFromAnInfiniteOne) {
  const Graph graph = parse(R"(graph(%q: f32[1,3,1,8], %v: f32[1,2,1,8], %mask: f32[1,1,3,2]) {
    %y = attention(%q, %v, %v, %mask) {scale=0.5} return %y })");
  const double least = std::numeric_limits<float>::lowest();
  const Tensors inputs = {zeros(graph.type(0)), random_tensor(graph.type(1), random_),
                          from_doubles(graph.type(2), {0, least, least, least, -INFINITY, -INFINITY})};
  const Tensors outputs = exact_outputs(graph, inputs);
  expect("bf16", compile(graph, {.precision = Precision::kBf16}), inputs, outputs, rounding_of(DType::kBF16));
  expect("f16", compile(graph, {.precision = Precision::kFp16}), inputs, outputs, rounding_of(DType::kF16));
  check_all();
}

TEST_P(Products, SayWhenTheyHaveNoLibrary) {
  const OperatorCase c = {"matmul", {{"T[8,8]"}, {"T[8,8]"}}, "{transpose_a=0, transpose_b=0}"};
  EXPECT_EQ(slow_paths(parse(c.text(DType::kI32))), "plain sums on i32");
  EXPECT_EQ(slow_paths(parse(c.text(DType::kF32))).empty(), GetParam() != Target::kHostWithoutLibraries);
}

INSTANTIATE_TEST_SUITE_P(On, Products, testing::Values(Target::kHost, Target::kHostWithoutLibraries, Target::kGpu),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gradloom::test
