#include "onnx/import/operators/activation.h"

#include <cctype>

#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// An activation that is a formula of several steps in its one input.
template <Value (*Formula)(const Context& n, Value x)>
Results formula(Context& n) {
  return convert(Formula(n, as_real(n[0])), n[0].dtype());
}

// x where it is positive, else height * (exp(x / width) - 1).
Value exponential_linear(Value x, double height, double width = 1) {
  const Value is_positive = x > 0;
  const Value negative = select(is_positive, 0, x);
  return select(is_positive, x, height * expm1(width == 1 ? negative : negative / width));
}

Value elu(const Context& n, Value x) { return exponential_linear(x, n.number("alpha", 1)); }

Value selu(const Context& n, Value x) {
  return n.number("gamma", 1.05070102214813232421875) *
         exponential_linear(x, n.number("alpha", 1.67326319217681884765625));
}

Value celu(const Context& n, Value x) {
  const double alpha = n.number("alpha", 1);
  check(alpha != 0, "its alpha is 0");
  return exponential_linear(x, alpha, alpha);
}

Value softplus(const Context& /*n*/, Value x) {
  const Value is_linear = x > 40;  // to the last bit of a double, and well before exp overflows a float
  return select(is_linear, x, log1p(exp(select(is_linear, 0, x))));
}

Value parametric_softplus(const Context& n, Value x) { return n.number("alpha") * softplus(n, n.number("beta") * x); }
Value scaled_tanh(const Context& n, Value x) { return n.number("alpha") * tanh(n.number("beta") * x); }
Value mish(const Context& n, Value x) { return x * tanh(softplus(n, x)); }
Value softsign(const Context& /*n*/, Value x) { return x / (1 + abs(x)); }
Value hard_swish(const Context& /*n*/, Value x) { return x * clamp(x + 3, 0, 6) / 6; }

Value hard_sigmoid(const Context& n, Value x) {
  return clamp(n.number("alpha", 0.2) * x + n.number("beta", 0.5), 0, 1);
}

Value scaled_swish(Value x, double alpha) { return x * sigmoid(alpha == 1 ? x : alpha * x); }
Value swish(const Context& n, Value x) { return scaled_swish(x, n.number("alpha", 1)); }
Value quick_gelu(const Context& n, Value x) { return scaled_swish(x, n.number("alpha", 1.702)); }

Value thresholded_relu(const Context& n, Value x) { return select(x > n.number("alpha", 1), x, 0); }

Value shrink(const Context& n, Value x) {
  const double threshold = n.number("lambd", 0.5);
  const double bias = n.number("bias", 0);
  const Value above = select(x > threshold, x - bias, 0);
  return select(x < -threshold, x + bias, above);
}

Value leaky(Value x, Operand slope) {
  const Value is_positive = x > 0;
  return select(is_positive, x, slope * x);
}

Value gelu(const Context& n, Value x) {
  const std::string approximate = n.text("approximate", "none");
  check(approximate == "none" || approximate == "tanh", "its approximation is '{}', expected none or tanh",
        approximate);
  return elementwise(approximate == "tanh" ? ScalarOp::kGeluTanh : ScalarOp::kGelu, {x});
}

template <Value (*Gate)(const Context& n, Value x)>
Results gated(Context& n) {
  check(n[0].type() == n[1].type(), "its gate {} and its values {} differ", n[0].type(), n[1].type());
  const Value gate = Gate(n, at_least_f32(n[0]));
  return convert(gate * at_least_f32(n[1]), n[0].dtype());
}

template <ScalarOp Gelu>
Results biased_gelu(Context& n) {
  return elementwise(Gelu, {n.has(1) ? n[0] + broadcast_to(n[1], n[0].shape()) : n[0]});
}

Value hardmax(Value x, int64_t axis) {
  const Value winner = broadcast(arg_max(x, axis), x.shape(), {axis});
  return convert(equal(coordinates(x.builder(), x.shape(), axis), winner), x.dtype());
}

// Before opset 13, the axis and all those after it count as one.
template <Value (*Normalize)(Value x, int64_t axis)>
Results over_axis(Context& n) {
  const Value x = n[0];
  if (n.opset() >= 13) return Normalize(x, n.axis(x.rank(), -1));
  const int64_t axis = n.axis(x.rank(), 1);
  const Shape merged = chain(sublist(x.shape(), 0, axis), Shape{element_count(x.shape(), axis, x.rank())});
  return reshape(Normalize(reshape(x, merged), axis), x.shape());
}

}  // namespace

Operators activation_operators() {
  const Operators standard = {
      {"Celu", formula<celu>},
      {"Elu", formula<elu>},
      {"GeGLU", gated<gelu>},
      {"Gelu", [](Context& n) -> Results { return gelu(n, n[0]); }},
      {"HardSigmoid", formula<hard_sigmoid>},
      {"HardSwish", formula<hard_swish>},
      {"Hardmax", over_axis<hardmax>},
      {"LeakyRelu", [](Context& n) -> Results { return leaky(n[0], n.number("alpha", 0.01)); }},
      {"LogSoftmax", over_axis<log_softmax>},
      {"Mish", formula<mish>},
      {"PRelu", [](Context& n) -> Results { return leaky(n[0], broadcast_to(n[1], n[0].shape())); }},
      {"ParametricSoftplus", formula<parametric_softplus>},
      {"Relu", [](Context& n) -> Results { return relu(n[0]); }},
      {"ScaledTanh", formula<scaled_tanh>},
      {"Selu", formula<selu>},
      {"Shrink", formula<shrink>},
      {"Sigmoid", [](Context& n) -> Results { return sigmoid(n[0]); }},
      {"Softmax", over_axis<softmax>},
      {"Softplus", formula<softplus>},
      {"Softsign", formula<softsign>},
      {"SwiGLU", gated<swish>},
      {"Swish", formula<swish>},
      {"Tanh", [](Context& n) -> Results { return tanh(n[0]); }},
      {"ThresholdedRelu", formula<thresholded_relu>},
  };
  const Operators microsoft = {
      {"BiasGelu", biased_gelu<ScalarOp::kGelu>},
      {"FastGelu", biased_gelu<ScalarOp::kGeluTanh>},
      {"Gelu", biased_gelu<ScalarOp::kGelu>},
      {"QuickGelu", formula<quick_gelu>},
  };
  return chain(standard, in_domain("com.microsoft", microsoft));
}

Activation named_activation(std::string name, std::vector<double>& alphas, std::vector<double>& betas) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto take = [&](std::vector<double>& list, std::optional<double> fallback = {}) {
    if (list.empty() && fallback) return *fallback;
    check(!list.empty(), "its activation '{}' lacks a parameter", name);
    const double first = list.front();
    list.erase(list.begin());
    return first;
  };
  if (name == "relu") return relu;
  if (name == "sigmoid") return sigmoid;
  if (name == "tanh") return [](Value x) { return tanh(x); };
  if (name == "softsign") return [](Value x) { return x / (1 + abs(x)); };
  if (name == "softplus") return [](Value x) { return select(x > 40, x, log1p(exp(minimum(x, 41)))); };
  if (name == "leakyrelu") return [a = take(alphas, 0.01)](Value x) { return select(x > 0, x, a * x); };
  if (name == "thresholdedrelu") return [a = take(alphas, 1)](Value x) { return select(x <= a, 0, x); };
  if (name == "elu") return [a = take(alphas, 1)](Value x) { return select(x > 0, x, a * expm1(select(x > 0, 0, x))); };
  if (name == "affine") return [a = take(alphas, 1), b = take(betas, 0)](Value x) { return a * x + b; };
  if (name == "scaledtanh") return [a = take(alphas), b = take(betas)](Value x) { return a * tanh(b * x); };
  if (name == "clip") return [a = take(alphas), b = take(betas)](Value x) { return clamp(x, a, b); };
  check(name == "hardsigmoid", "its activation '{}' is unknown", name);
  return [a = take(alphas, 0.2), b = take(betas, 0.5)](Value x) { return clamp(a * x + b, 0, 1); };
}

}  // namespace gradloom::onnx
