#include "compiler/operator_cases.h"

#include <map>

#include "ops/elementwise.h"

namespace gradloom::test {
namespace {

using Cases = std::vector<OperatorCase>;
using Input = OperatorCase::Input;

constexpr const char* kAllTypes[] = {"bool", "i8",  "i16", "i32",  "i64", "u8", "u16",
                                     "u32",  "u64", "f16", "bf16", "f32", "f64"};

Cases elementwise_cases() {
  const std::map<std::string_view, std::pair<double, double>> domains = {
      {"log", {0.1, 3}},     {"log1p", {-0.9, 3}},   {"sqrt", {0.1, 3}},  {"tan", {-1.2, 1.2}}, {"asin", {-0.9, 0.9}},
      {"acos", {-0.9, 0.9}}, {"atanh", {-0.9, 0.9}}, {"acosh", {1.1, 3}}, {"pow", {0.2, 2}},
  };
  Cases cases;
  for (const Op& op : elementwise_ops()) {
    const auto [low, high] = domains.contains(op.name) ? domains.at(op.name) : std::pair(-2.0, 2.0);
    for (const std::string shape : {"[]", "[0,3]", "[3,23]"}) {
      OperatorCase next = {std::string(op.name), std::vector<Input>(op.operands.least, {"T" + shape, low, high})};
      if (op.scalar == ScalarOp::kSelect) next.operands[0] = {"bool" + shape};
      if (op.scalar != ScalarOp::kConvert) {
        cases.push_back(next);
        continue;
      }
      for (const char* to : kAllTypes) cases.push_back({next.op, next.operands, strf("{{to={}}}", to)});
    }
  }
  cases.push_back({"mul", {{"f32[50021]"}, {"f32[50021]"}}});
  return cases;
}

Cases movement_cases() {
  Cases cases = {
      {"constant", {}, "{value=T[2,2]{1,0,0,1}}"},
      {"iota", {}, "{shape=[3,1031]}"},
      {"reshape", {{"T[2,3]"}}, "{shape=[3,1,2]}"},
      {"transpose", {{"T[2,3,5]"}}, "{permutation=[2,0,1]}"},
      {"transpose", {{"T[2,0]"}}, "{permutation=[1,0]}"},
      {"transpose", {{"f32[37,41,35]"}}, "{permutation=[1,2,0]}"},
      {"broadcast", {{"T[]"}}, "{shape=[3,5], axes=[0,1]}"},
      {"broadcast", {{"T[3]"}}, "{shape=[2,3,5], axes=[0,2]}"},
      {"broadcast", {{"T[3]"}}, "{shape=[0,3], axes=[0]}"},
      {"broadcast", {{"f32[1031]"}}, "{shape=[49,1031], axes=[0]}"},
      {"slice", {{"T[5,7]"}}, "{shape=[2,3], starts=[1,6], steps=[2,-3]}"},
      {"slice", {{"T[5,7]"}}, "{shape=[2,7], starts=[3,0], steps=[1,1]}"},
      {"slice", {{"T[5]"}}, "{shape=[0], starts=[0], steps=[1]}"},
      {"slice", {{"f32[50021]"}}, "{shape=[50021], starts=[50020], steps=[-1]}"},
      {"pad", {{"T[2,3]"}, {"T[]"}}, "{shape=[5,7], starts=[1,6], steps=[2,-3]}"},
      {"pad", {{"T[0,3]"}, {"T[]"}}, "{shape=[2,3], starts=[0,0], steps=[1,1]}"},
      {"pad", {{"f32[211,239]"}, {"f32[]"}}, "{shape=[213,241], starts=[1,2], steps=[1,1]}"},
      {"concat", {{"T[2,3]"}, {"T[2,0]"}, {"T[2,1]"}}, "{axis=1}"},
      {"concat", {{"f32[3,17000]"}, {"f32[3,5]"}}, "{axis=1}"},
      {"gather", {{"T[2,4,3]"}, {"i64[2,3]", -4, 4}}, "{axis=1}"},
      {"gather", {{"T[4]"}, {"i64[]", -4, 4}}, "{axis=0}"},
      {"gather", {{"T[4,2]"}, {"i64[0]"}}, "{axis=0}"},
      {"gather", {{"f32[2,50,67]"}, {"i64[401]", -50, 50}}, "{axis=1}"},
      {"arg_sort", {{"T[3,37]"}}, "{descending=0}"},
      {"arg_sort", {{"T[3,37]"}}, "{descending=1}"},
      {"arg_sort", {{"i8[7,301]"}}, "{descending=1}"},
      {"stop_gradient", {{"T[3]"}}},
  };
  for (const char* op : {"scatter", "scatter_add", "scatter_mul", "scatter_max", "scatter_min"}) {
    cases.push_back({op, {{"T[2,4,3]"}, {"i64[6]", -4, 4}, {"T[2,6,3]"}}, "{axis=1}"});
    cases.push_back({op, {{"T[4]"}, {"i64[0]"}, {"T[0]"}}, "{axis=0}"});
  }
  cases.push_back({"scatter", {{"f32[2,50,67]"}, {"i64[401]", -50, 50}, {"f32[2,401,67]"}}, "{axis=1}"});
  return cases;
}

Cases reduction_cases() {
  Cases cases = {
      {"cum_sum", {{"T[2,5,3]"}}, "{axis=1}"},
      {"cum_sum", {{"T[0]"}}, "{axis=0}"},
      {"cum_sum", {{"f32[7,1031,7]"}}, "{axis=1}"},
      {"reduce_sum", {{"f32[140003]", 0, 1}}, "{axes=[0]}"},
      {"reduce_sum", {{"f32[2,70,1031]"}}, "{axes=[1]}"},
      {"reduce_sum", {{"f32[25001,3]", 0, 1}}, "{axes=[0]}"},
      {"reduce_max", {{"f32[17001,3]"}}, "{axes=[1]}"},
      {"reduce_min", {{"i64[2,66001]", -1e9, 1e9}}, "{axes=[1]}"},
  };
  for (const char* op : {"reduce_sum", "reduce_prod", "reduce_max", "reduce_min"}) {
    for (const char* axes : {"[]", "[0]", "[1]", "[2]", "[0,2]", "[0,1,2]"})
      cases.push_back({op, {{"T[2,3,3]"}}, strf("{{axes={}}}", axes)});
    cases.push_back({op, {{"T[2,0]"}}, "{axes=[1]}"});
    cases.push_back({op, {{"T[2,0]"}}, "{axes=[0]}"});
  }
  return cases;
}

Cases matmul_and_conv_cases() {
  const std::string line = "size=[3], strides=[2], dilations=[2], pads_begin=[2], pads_end=[1]";
  const std::string plane = "size=[3,2], strides=[1,2], dilations=[1,1], pads_begin=[1,0], pads_end=[1,1]";
  const std::string volume = "size=[2,1,2], strides=[1,1,1], dilations=[1,1,1], pads_begin=[0,0,1], pads_end=[0,0,0]";
  return {
      {"matmul", {{"T[3,5]"}, {"T[5,7]"}, {"T[7]"}}, "{transpose_a=0, transpose_b=0}"},
      {"matmul", {{"T[2,5,3]"}, {"T[2,5,7]"}}, "{transpose_a=1, transpose_b=0}"},
      {"matmul", {{"T[2,1,5]"}, {"T[2,7,5]"}, {"T[7]"}}, "{transpose_a=0, transpose_b=1}"},
      {"matmul", {{"T[5,3]"}, {"T[1,5]"}}, "{transpose_a=1, transpose_b=1}"},
      {"matmul", {{"T[3,0]"}, {"T[0,2]"}, {"T[2]"}}, "{transpose_a=0, transpose_b=0}"},
      {"masked_matmul", {{"T[9,5]"}, {"T[7,5]"}, {"bool[9]", 0, 2}, {"T[7]"}}, "{transpose_a=0, transpose_b=1}"},
      {"masked_matmul", {{"T[9,3]"}, {"T[9,7]"}, {"bool[9]", 0, 2}}, "{transpose_a=1, transpose_b=0}"},
      {"matmul", {{"f64[67,35]"}, {"f64[35,41]"}}, "{transpose_a=0, transpose_b=0}"},
      {"conv", {{"T[2,9,4]"}, {"T[6,2,3]"}}, "{groups=2, " + line + "}"},
      {"conv", {{"T[0,9,4]"}, {"T[6,2,3]"}}, "{groups=2, " + line + "}"},
      {"conv", {{"T[2,4,5,3]"}, {"T[3,1,3,2]"}}, "{groups=3, " + plane + "}"},
      {"conv", {{"T[1,3,2,3,2]"}, {"T[3,2,2,1,2]"}}, "{groups=1, " + volume + "}"},
      {"conv_input_grad", {{"T[2,4,6]"}, {"T[6,2,3]"}}, "{groups=2, shape=[2,9,4], " + line + "}"},
      {"conv_weight_grad", {{"T[2,9,4]"}, {"T[2,4,6]"}}, "{groups=2, shape=[6,2,3], " + line + "}"},
      {"max_pool", {{"T[2,9,3]"}}, "{" + line + "}", 2},
      {"max_pool", {{"T[1,4,5,17]"}}, "{" + plane + "}", 2},
      {"max_pool", {{"T[0,9,3]"}}, "{" + line + "}", 2},
      {"max_unpool", {{"T[2,4,3]"}, {"i32[2,4,3]", 0, 5}}, "{shape=[2,5,3]}"},
  };
}

Cases quantized_cases() {
  const std::string two_bits = "bits=2, levels=f32[4]{-1,0.25,0.5,2}, high_first=1";
  return {
      {"dequantize", {{"u8[3,4]", 0, 256}, {"T[3,2]"}}, "{bits=4, columns=7, block=[1,4], offset=8}"},
      {"dequantize",
       {{"u8[3,2]", 0, 256}, {"T[2,5]"}, {"u8[2,2]", 0, 256}},
       "{columns=5, block=[2,1], " + two_bits + "}"},
      {"dequantize", {{"i8[2,19]", -3, 3}, {"T[1,1]"}, {"T[1,1]"}}, "{bits=8, columns=19, block=[2,19]}"},
      {"dequantize", {{"u8[0,4]"}, {"T[0,1]"}}, "{bits=4, columns=8, block=[1,8]}"},
      {"dequantize", {{"u8[131,520]", 0, 256}, {"f32[131,33]"}}, "{bits=4, columns=1039, block=[1,32]}"},
      {"quantized_matmul",
       {{"T[3,7]"}, {"u8[5,4]", 0, 256}, {"T[5,2]"}, {"T[5]"}},
       "{bits=4, columns=7, block=[1,4], offset=8, has_zeros=0, transpose_b=1}"},
      {"quantized_matmul",
       {{"T[2,3]"}, {"u8[3,2]", 0, 256}, {"T[2,5]"}, {"u8[2,2]", 0, 256}, {"T[2,5]"}},
       "{columns=5, block=[2,1], has_zeros=1, transpose_b=0, " + two_bits + "}"},
  };
}

Cases composite_cases() {
  const std::string epsilon = "{epsilon=0.1}";
  const Input q = {"T[2,3,4,5]"}, k = {"T[2,7,2,5]"}, v = {"T[2,7,2,3]"}, dy = {"T[2,3,4,3]"};
  Cases cases = {
      {"attention", {q, k, v}, "{scale=0.5}"},
      {"attention", {q, k, v, {"T[2,1,3,7]"}}, "{scale=-0.5}"},
      {"attention", {q, k, v, {"T[2,1,3,7]"}}, "{guard=2, hides=1, scale=0.5}"},
      {"attention", {q, k, v, {"T[1,4,1,7]"}}, "{scale=0.0}"},
      {"attention", {q, {"T[2,0,2,5]"}, {"T[2,0,2,3]"}}, "{scale=0.5}"},
      {"attention_grad", {q, k, v, dy}, "{scale=0.5}", 3},
      {"attention_grad", {q, k, v, dy, {"T[1,1,3,7]"}}, "{scale=0.5}", 3},
      // No library takes this scale, so the statistics are the reference's.
      {"flash_attention", {q, k, v}, "{causal=1, scale=-0.5}", 2},
      {"flash_attention_grad", {q, k, v, dy, dy, {"T[2,4,3]"}, {"T[1,1,3,7]"}}, "{scale=-0.5}", 3},
      {"cross_entropy", {{"T[5,24]"}, {"i64[5]", -1, 19}}, "{classes=19, ignore_index=-1}"},
      {"cross_entropy_grad", {{"T[5,24]"}, {"i64[5]", -1, 19}, {"T[5]"}}, "{classes=19, ignore_index=-1}"},
      {"moments", {{"T[2,3,19]"}}, "", 2},
      {"batch_norm", {{"T[2,3,19]"}, {"T[19]"}, {"T[19]"}}, epsilon, 3},
      {"batch_norm_grad", {{"T[2,3,19]"}, {"T[19]"}, {"T[19]"}, {"T[19]", 0.5, 2}, {"T[2,3,19]"}}, epsilon, 3},
  };
  for (const auto& [rows, columns] : {std::pair(5, 19), std::pair(2, 1), std::pair(0, 3)}) {
    const Input x = {strf("T[{},{}]", rows, columns)}, vector = {strf("T[{}]", columns)};
    const Input labels = {strf("i64[{}]", rows), -1, static_cast<double>(columns)};
    cases.insert(cases.end(), {
                                  {"softmax", {x}},
                                  {"log_softmax", {x}},
                                  {"cross_entropy", {x, labels}, "{ignore_index=-1}"},
                                  {"cross_entropy_grad", {x, labels, {strf("T[{}]", rows)}}, "{ignore_index=-1}"},
                                  {"layer_norm", {x, vector, vector}, epsilon},
                                  {"layer_norm_grad", {x, vector, x}, epsilon, 3},
                                  {"rms_norm", {x, vector}, epsilon},
                                  {"rms_norm_grad", {x, vector, x}, epsilon, 2},
                              });
  }
  return cases;
}

Cases control_cases() {
  const std::string product = "graph(%x: T[3], %w: T[3]) { %y = mul(%x, %w) %z = sin(%y) return %z, %y }";
  const std::string passed = "graph(%x: T[3], %w: T[3]) { %y = mul(%w, %w) return %x, %y }";
  const std::string step = R"(graph(%a: T[3], %b: T[3], %row: T[3], %w: T[3]) {
      %p = mul(%a, %w) %s = add(%p, %row) %t = tanh(%s) return %b, %t, %a })";
  const std::string halving = R"(graph(%x: T[], %y: T[], %w: T[]) {
      %less = mul(%x, %w) %next = sin(%y) %end = constant() {value=T[]{0.125}} %again = less(%end, %less)
      return %again, %less, %next })";
  const Input x = {"T[3]"};
  return {
      {"call", {x, x}, "{recompute=0} " + product, 2},
      {"call", {x, x}, "{recompute=1} " + product, 2},
      {"fused", {x, x}, product, 2},
      {"joined", {x, x}, "graph(%a: T[3], %b: T[3]) { %c, %d = fused(%a, %b) " + product + " return %c, %d }", 2},
      {"if", {{"bool[]", 0, 1}, x, x}, product + passed, 2},
      {"if", {{"bool[]", 1, 2}, x, x}, product + passed, 2},
      {"scan", {x, x, {"T[5,3]"}, x}, "{carried=2, scanned=1, length=5, reverse=0} " + step, 3},
      {"scan", {x, x, {"T[5,3]"}, x}, "{carried=2, scanned=1, length=5, reverse=1} " + step, 3},
      {"scan", {x, x, {"T[0,3]"}, x}, "{carried=2, scanned=1, length=0, reverse=0} " + step, 3},
      {"while", {{"bool[]", 1, 2}, {"T[]", 1.4, 1.5}, {"T[]"}, {"T[]", 0.5, 0.51}}, halving, 2},
      {"while", {{"bool[]", 0, 1}, {"T[]"}, {"T[]"}, {"T[]"}}, halving, 2},
  };
}

}  // namespace

bool OperatorCase::is_generic() const { return text(DType::kF32) != text(DType::kF64); }

std::string OperatorCase::text(DType t) const {
  std::vector<std::string> inputs;
  inputs.reserve(operands.size());
  for (const Input& operand : operands) inputs.push_back(strf("%{}: {}", inputs.size(), operand.type));
  const std::string arguments = operands.empty() ? "" : "%" + join(iota(0, std::ssize(operands)), ", %");
  const std::string outputs = "%y" + join(iota(0, results), ", %y");
  std::string text =
      strf("graph({}) {{ {} = {}({}) {} return {} }}", join(inputs), outputs, op, arguments, rest, outputs);
  for (size_t at = text.find("T["); at != std::string::npos; at = text.find("T[")) text.replace(at, 1, to_string(t));
  return text;
}

std::optional<Graph> OperatorCase::graph(DType t) const {
  try {
    return parse(text(t));
  } catch (const Error&) {
    return std::nullopt;
  }
}

Tensors OperatorCase::inputs(const Graph& graph, std::mt19937& random) const {
  Tensors tensors;
  for (const Type& type : graph.types(graph.inputs)) {
    auto [name, low, high] = operands[tensors.size()];
    // Wide enough to wrap round in 8 bits, and to shift by more than their width.
    if (name.starts_with('T') && is_integer(type.dtype)) std::tie(low, high) = std::pair(-12, 20);
    if (type.dtype == DType::kBool || is_unsigned(type.dtype)) low = std::max(low, 0.0);
    tensors.push_back(random_tensor(type, random, low, high));
  }
  return tensors;
}

const Cases& operator_cases() {
  static const Cases cases = chain(elementwise_cases(), movement_cases(), reduction_cases(), matmul_and_conv_cases(),
                                   quantized_cases(), composite_cases(), control_cases());
  return cases;
}

}  // namespace gradloom::test
