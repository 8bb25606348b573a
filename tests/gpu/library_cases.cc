#include "gpu/library_cases.h"

#include <cmath>

#include "cuda/host/libraries.h"
#include "ops/window.h"
#include "reference/evaluate.h"

namespace gradloom::test {
namespace {

using cuda::Attention;
using cuda::Convolution;
using cuda::Product;
using enum DType;

Example evaluate(const Graph& graph) {
  std::mt19937 random(1);
  const Tensors operands = random_inputs(graph, random);
  return {operands, reference::evaluate(graph, operands)};
}

}  // namespace

std::vector<Product> product_cases() {
  using enum Product::Addend;
  std::vector<Product> cases;
  for (const auto& [factors, result] :
       {std::pair(kF32, kF32), {kF64, kF64}, {kF16, kF16}, {kBF16, kBF16}, {kBF16, kF32}}) {
    for (const int transposes : {0, 1, 2, 3}) {
      const bool a = transposes % 2 == 1;
      const bool b = transposes / 2 == 1;
      cases.push_back({1, 24, 40, 64, a, b, kRow, factors, result, false});
      cases.push_back({3, 16, 8, 32, a, b, kMatrix, factors, result, false});
      cases.push_back({2, 5, 7, 3, a, b, kNone, factors, result, false});
    }
    cases.push_back({2, 5, 7, 3, false, false, kRow, factors, result, false});
    cases.push_back({1, 1, 8, 16, false, false, kRow, factors, result, false});
    cases.push_back({1, 8, 1, 16, false, true, kRow, factors, result, false});
    cases.push_back({1, 1, 1, 9, false, true, kMatrix, factors, result, false});
    cases.push_back({1, 8, 8, 4096, true, false, kNone, factors, result, false});  // where the depth is split
  }
  using Epilogue = Product::Epilogue;
  for (const auto epilogue : {Epilogue::kRelu, Epilogue::kGelu, Epilogue::kGeluAndArgument}) {
    for (const auto addend : {kRow, kNone})
      cases.push_back({1, 48, 40, 64, false, true, addend, kBF16, kBF16, false, epilogue});
  }
  for (const auto epilogue : {Epilogue::kSumsOfA, Epilogue::kSumsOfB}) {
    cases.push_back({1, 48, 40, 64, true, false, kNone, kBF16, kF32, false, epilogue});
  }
  return cases;
}

std::vector<Convolution> convolution_cases() {
  struct Layer {
    Shape x;
    int64_t channels, groups;
    Window window;
  };
  const std::vector<Layer> layers = {
      {{2, 8, 8, 16}, 32, 1, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}},
      {{2, 9, 7, 16}, 8, 1, {{3, 2}, {2, 1}, {1, 2}, {1, 0}, {1, 0}}},
      {{2, 8, 8, 16}, 8, 1, {{3, 3}, {2, 2}, {1, 1}, {0, 0}, {1, 1}}},  // padded on one side
      {{2, 12, 12, 3}, 8, 1, {{7, 7}, {2, 2}, {1, 1}, {3, 3}, {3, 3}}},
      {{2, 6, 6, 16}, 16, 16, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}},
      {{2, 11, 16}, 32, 2, {{3}, {2}, {2}, {2}, {2}}},
      {{1, 4, 5, 3, 8}, 8, 1, {{2, 3, 1}, {1, 2, 1}, {1, 1, 1}, {0, 1, 0}, {0, 1, 0}}},
  };
  std::vector<Convolution> cases;
  for (const auto& [x, channels, groups, window] : layers) {
    const Shape w = chain(Shape{channels}, window.size, Shape{x.back() / groups});
    const Shape y = chain(Shape{x[0]}, window.positions(spatial_shape(x)), Shape{channels});
    for (const DType dtype : {kF32, kF64, kF16, kBF16}) {
      using enum Convolution::Pass;
      for (const auto pass : {kForward, kInputGradient, kWeightGradient}) {
        cases.push_back({pass, x, w, y, window, groups, dtype, false});
      }
    }
  }
  return cases;
}

std::vector<Attention> attention_cases() {
  std::vector<Attention> cases;
  for (const bool is_gradient : {false, true}) {
    const auto add = [&](const Shape& q, const Shape& k, const std::optional<Shape>& bias, bool is_causal,
                         DType dtype) { cases.push_back({is_gradient, q, k, k, bias, is_causal, 0.25, dtype}); };
    add({2, 33, 2, 64}, {2, 50, 2, 64}, std::nullopt, false, kBF16);
    add({2, 130, 4, 64}, {2, 130, 2, 64}, std::nullopt, true, kBF16);
    add({2, 16, 3, 32}, {2, 128, 3, 32}, Shape{2, 1, 16, 128}, false, kBF16);
    add({2, 24, 4, 16}, {2, 43, 2, 16}, Shape{1, 4, 24, 43}, false, kF16);
    add({2, 140, 4, 64}, {2, 140, 1, 64}, Shape{2, 1, 140, 140}, true, kBF16);
  }
  return cases;
}

Example example_of(const Product& product) { return evaluate(library_for(product)); }
Example example_of(const Convolution& convolution) { return evaluate(library_for(convolution)); }

Example example_of(const Attention& attention) {
  Attention forward = attention;
  forward.is_gradient = false;
  const Graph graph = library_for(forward);
  std::mt19937 random(1);
  Tensors operands = random_inputs(graph, random);
  if (attention.bias) {
    std::vector<double> bias = to_doubles(operands[3]);
    for (size_t i = 0; i < bias.size(); ++i) bias[i] = i % operands[3].shape()[3] % 3 == 1 ? -INFINITY : bias[i];
    operands[3] = from_doubles(type_of(operands[3]), bias);
    operands[4] = filled(type_of(operands[4]), static_cast<double>(attention.q[1]));
    operands[5] = from_ints(type_of(operands[5]), {attention.k[1], 5});
  }
  const Tensors results = reference::evaluate(graph, operands);
  if (!attention.is_gradient) return {operands, results};
  operands = chain(sublist(operands, 0, 3), Tensors{random_tensor(type_of(results[0]), random)}, results,
                   sublist(operands, 3));
  return {operands, reference::evaluate(library_for(attention), operands)};
}

std::string text_of(const Product& product) {
  const Product& p = product;
  return strf("{} x [{},{}] over {}, transposed {} {}, addend {}, epilogue {}, {} to {}", p.batch, p.rows, p.columns,
              p.depth, p.transpose_a, p.transpose_b, static_cast<int>(p.addend), static_cast<int>(p.epilogue),
              p.factors, p.result);
}

std::string text_of(const Convolution& convolution) {
  const Convolution& c = convolution;
  return strf("pass {} of {}{} by {} to {}", static_cast<int>(c.pass), c.dtype, to_string(c.x), to_string(c.w),
              to_string(c.y));
}

std::string text_of(const Attention& attention) {
  const Attention& a = attention;
  return strf("{} of {}{} on {}, bias {}, causal {}", a.is_gradient ? "gradient" : "result", a.dtype, to_string(a.q),
              to_string(a.k), a.bias ? to_string(*a.bias) : "none", a.is_causal);
}

double tolerance_of(DType dtype) {
  if (is_half(dtype)) return dtype == kBF16 ? 1e-2 : 2e-3;
  return dtype == kF32 ? 2e-5 : 1e-13;
}

}  // namespace gradloom::test
