#include "onnx/import/operators/named_activation.h"

#include <cctype>

#include "ops/ops.h"

namespace gradloom::onnx {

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
