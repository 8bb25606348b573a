// What ONNX's node tests do not reach.
#include "onnx/emit/emit.h"

#include <cmath>

#include "emit/round_trip.h"
#include "onnx/emit/lowering.h"
#include "ops/flash_attention.h"
#include "ops/masked_matmul.h"
#include "ops/ops.h"
#include "ops/quantized.h"
#include "reference/evaluate.h"
#include "support/onnx_cases.h"

namespace gradloom::test {
namespace {

using enum DType;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Function = std::function<Values(const Values&)>;

Graph graph_of(const Types& types, const Function& function) {
  Builder builder;
  Values inputs;
  for (const Type& type : types) inputs.push_back(builder.input(type, strf("x{}", inputs.size())));
  return builder.finish(function(inputs));
}

Flags float_inputs(const Graph& graph) {
  Flags flags;
  for (const Type& type : graph.types(graph.inputs)) flags.push_back(is_float(type.dtype));
  return flags;
}

void collect_ops(const Graph& graph, std::set<const Op*>& ops) {
  for (const Node& node : graph.nodes) ops.insert(node.op);
}

// Emits a function and its gradient, and compares those and their derivatives. Returns their operators.
std::set<const Op*> check_twice(const Types& types, const Function& function, double low = -1, double high = 1) {
  std::mt19937 random(1);
  Tensors inputs;
  for (const Type& type : types) inputs.push_back(random_tensor(type, random, low, high));
  const Graph graph = graph_of(types, function);
  std::set<const Op*> ops;
  collect_ops(graph, ops);
  EXPECT_TRUE(survives_emission(graph, inputs, float_inputs(graph)));
  if (!any(float_inputs(graph))) return ops;
  const Graph gradient = gradient_graph(graph, float_inputs(graph));
  collect_ops(gradient, ops);
  EXPECT_TRUE(survives_emission(gradient, chain(inputs, cotangents_for(graph)), float_inputs(gradient)));
  return ops;
}

Values elementwise_row(const Op& op, const Values& x) {
  const Attributes attributes = op.scalar == ScalarOp::kConvert ? Attributes{{attr::kTo, kF64}} : Attributes();
  return {x[0].builder().add(op, x, attributes)};
}

TEST(Emit, HasEveryElementwiseOperatorInEveryType) {
  for (const Op& op : elementwise_ops()) {
    for (const DType dtype : {kBool, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64, kF16, kBF16, kF32, kF64}) {
      const bool shifts = op.scalar == ScalarOp::kShiftLeft || op.scalar == ScalarOp::kShiftRight;
      if (scalar_loop(op.scalar, dtype, dtype) == nullptr || (shifts && !is_unsigned(dtype))) continue;
      // Autodiff goes through a decomposition in bf16 itself, which is too coarse to compare the model's f32 with.
      if (op.decompose != nullptr && dtype == kBF16) continue;
      SCOPED_TRACE(strf("{} on {}", op.name, dtype));
      Types types(op.operands.least, {dtype, {12}});
      if (op.scalar == ScalarOp::kSelect) types[0].dtype = kBool;
      const double low = is_float(dtype) ? 0.25 : is_integer(dtype) ? -100 : 0;
      const double high = is_integer(dtype) ? 100 : 2;
      check_twice(types, [&](const Values& x) { return elementwise_row(op, x); }, low, high);
    }
  }
}

Values control_flow(const Values& x) {
  Builder& builder = x[0].builder();
  const Type type = x[0].type();
  const Region wave = make_region(graph_of({type}, [](const Values& a) { return Values{sin(a[0])}; }));
  const Region same = make_region(graph_of({type}, [](const Values& a) { return a; }));
  const Region step = make_region(graph_of({type}, [](const Values& a) { return Values{cos(a[0]), a[0]}; }));
  const Region grow = make_region(graph_of({type, type}, [](const Values& a) {
    const Value next = a[0] + exp(a[1]);
    return Values{sum_all(next) < 20, next};
  }));
  const Value condition = sum_all(x[0]) < 20;
  return chain(builder.add_multiple(op::kCall, x, {{attr::kRecompute, true}}, {wave}),
               builder.add_multiple(op::kFused, x, {}, {wave}),
               builder.add_multiple(op::kIf, {condition, x[0]}, {}, {wave, same}),
               builder.add_multiple(op::kScan, x, ScanLayout{1, 0, 3, true}.attributes(), {step}),
               builder.add_multiple(op::kScan, x, ScanLayout{1, 0, 0}.attributes(), {step}),
               builder.add_multiple(op::kWhile, {condition, x[0], x[0]}, {}, {grow}));
}

Values movement(const Values& x) {
  const Value lattice = pad(x[0], sum_all(x[0]), {6, 9}, {4, 1}, {-3, 2});
  return {concat({transpose(lattice, {1, 0}), reshape(lattice, {9, 6})}, 1),
          slice(lattice, {2, 3}, {5, 4}, {-1, -2}),
          reduce_prod(x[0], {0}),
          reduce_max(x[0], {1}),
          reduce_min(x[0], {0, 1}),
          cum_sum(x[0], 1),
          x[0] * stop_gradient(x[0]),
          matmul(x[0], matrix_transpose(x[0]))};
}

Values indexing(const Values& x) {
  const Value repeated = constant(x[0].builder(), integers({2, 2}, {1, -1, 1, 0}));
  Values results = {gather(x[0], repeated, 1), arg_sort(x[0], true), positions(x[0].builder(), {2, 3})};
  for (const Op* op : {&op::kScatter, &op::kScatterAdd, &op::kScatterMul, &op::kScatterMax, &op::kScatterMin}) {
    results.push_back(scatter(*op, x[0], repeated, x[1], 1));
  }
  return results;
}

Values windows(const Values& x) {
  const Window window = {{3, 2}, {2, 3}, {1, 2}, {1, 0}, {0, 1}};
  return chain(Values{conv(x[0], x[1], window, 2)}, max_pool(x[0], window));
}

Values composites(const Values& x) {
  const Value labels = constant(x[0].builder(), integers({1, 3, 2}, {0, 1, -100, 3, 2, 2}));
  return chain(
      Values{softmax(x[0]), log_softmax(x[0]), cross_entropy(x[0], labels, -100), attention(x[0], x[0], x[0], {}, 0.5),
             layer_norm(x[0], x[1], x[1], 0x1p-10), layer_norm(x[0], x[1], x[1], 1e-5), rms_norm(x[0], x[1], 1e-5),
             batch_norm(x[0], x[1], x[1], 1e-5)[0]},
      x[0].builder().add_multiple(op::kMoments, {x[0]}));
}

Values quantized(const Values& x) {
  Builder& builder = x[0].builder();
  const Coding coding = {.bits = 4, .columns = 4, .block = {1, 2}, .offset = 8};
  const Value codes = constant(builder, from_ints({kU8, {2, 2}}, {0x1f, 0x80, 0x37, 0xc4}));
  const Value scales = constant(builder, from_doubles({kF32, {2, 2}}, {0.5, -1, 0.25, 2}));
  const Attributes fused = coding.attributes().with(attr::kHasZeros, false).with(attr::kTransposeB, true);
  return {x[0] * dequantize(coding, codes, scales), builder.add(op::kQuantizedMatmul, {x[0], codes, scales}, fused)};
}

Values masked(const Values& x) {
  const Value kept = constant(x[0].builder(), from_ints({DType::kBool, {2}}, {0, 1}));
  return {x[0].builder().add(op::kMaskedMatmul, {x[0], x[0], kept},
                             {{attr::kTransposeA, true}, {attr::kTransposeB, false}})};
}

Values for_gpus(const Values& x) {
  Builder& builder = x[0].builder();
  const Attributes attributes = {{attr::kScale, 0.5}, {attr::kCausal, true}};
  const Values heads(3, x[0]), results = builder.add_multiple(op::kFlashAttention, heads, attributes);
  const Region negation = make_region(graph_of({x[0].type()}, [](const Values& a) { return Values{-a[0]}; }));
  return chain(builder.add_multiple(op::kFlashAttentionGrad, chain(heads, Values{x[0]}, results), attributes),
               builder.add_multiple(op::kJoined, {results[0]}, {}, {negation}));
}

TEST(Emit, HasEveryOtherOperator) {
  std::set<const Op*> seen = check_twice({{kF32, {2}}}, control_flow);
  seen.merge(check_twice({{kF32, {2, 3}}}, movement));
  seen.merge(check_twice({{kF32, {2, 3}}, {kF32, {2, 2, 2}}}, indexing));
  seen.merge(check_twice({{kF32, {2, 7, 7, 4}}, {kF32, {6, 2, 3, 2}}}, windows));
  seen.merge(check_twice({{kF32, {1, 3, 2, 4}}, {kF32, {4}}}, composites));
  seen.merge(check_twice({{kF32, {2, 4}}}, quantized));
  seen.merge(check_twice({{kF32, {2, 4}}}, masked));
  seen.merge(check_twice({{kF32, {1, 3, 2, 4}}}, for_gpus));
  for (const Op* op : all_ops()) {
    EXPECT_TRUE(op->kind == OpKind::kElementwise || seen.contains(op)) << op->name << " has no case here";
  }
}

TEST(Emit, KeepsTheKinksOfAClampBetweenTensors) {
  const Tensors inputs = {floats({5}, {0, 1, 2, 0.5, 3}), floats({5}, {0, 0, 2, 0, 4}), floats({5}, {1, 1, 2, 1, 2})};
  const Graph graph = graph_of(Types(3, {kF32, {5}}), [](const Values& x) { return Values{clamp(x[0], x[1], x[2])}; });
  EXPECT_TRUE(survives_emission(graph, inputs, Flags(3, true)));
  EXPECT_TRUE(survives_emission(graph, {inputs[0], filled({kF32, {5}}, NAN), inputs[2]}, {}));
}

Tensors evaluate_lowered(const Graph& graph, const Tensor& x) {
  return reference::evaluate(onnx::lower_for_emission(graph), {x});
}

TEST(Emit, StopsAGradientWithoutChangingABit) {
  for (const DType dtype : {kF16, kBF16, kF32, kF64}) {
    std::vector<double> values = {0, -0.0, INFINITY, -INFINITY};
    for (int exponent = -1074; exponent < 1024; ++exponent) values.push_back(std::ldexp(-4.0 / 3, exponent));
    const Tensor x = from_doubles({dtype, {std::ssize(values)}}, values);
    const Graph graph = graph_of({type_of(x)}, [](const Values& a) { return Values{stop_gradient(a[0])}; });
    EXPECT_TRUE(identical(evaluate_lowered(graph, x)[0], x)) << to_string(dtype);
    EXPECT_TRUE(survives_emission(graph, {x}, {true}));
  }
}

TEST(Emit, KeepsLog1pAndExpm1AccurateNearZero) {
  const Tensor x = floats({10}, {0, 1e-30, -1e-9, 3e-5, 0.49, -0.51, -1, 80, INFINITY, NAN});
  const Graph graph = graph_of({type_of(x)}, [](const Values& a) { return Values{log1p(a[0]), expm1(a[0])}; });
  EXPECT_TRUE(all_close(evaluate_lowered(graph, x), reference::evaluate(graph, {x}), 3e-7, 0));
}

TEST(Emit, RefusesByName) {
  const Graph shift = graph_of({{kI32, {}}}, [](const Values& x) {
    const Builder::Scope scope(x[0].builder(), {.source = "halve"});
    return Values{elementwise(ScalarOp::kShiftRight, {x[0], 1})};
  });
  EXPECT_THAT([&] { onnx::emit_graph(shift, {"y"}); }, ThrowsMessage<Error>(HasSubstr("node 'halve'")));
  const Graph same = graph_of({{kF32, {}}}, [](const Values& x) { return x; });
  EXPECT_THAT([&] { onnx::emit_graph(same, {"x0"}); }, ThrowsMessage<Error>(HasSubstr("named 'x0'")));
}

}  // namespace
}  // namespace gradloom::test
