#include "gpu/library_cases.h"

#include <cmath>

#include "ir/builder.h"
#include "ops/attention.h"
#include "ops/movement.h"
#include "ops/window.h"

namespace gradloom::test {
namespace {

using cuda::Attention;
using cuda::Convolution;
using cuda::Product;
using enum DType;

Example evaluate(const Graph& graph) {
  std::mt19937 random(1);
  const Tensors operands = random_inputs(graph, random);
  return {operands, exact_outputs(graph, operands)};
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
    cases.push_back({is_gradient, {2, 33, 2, 64}, {2, 50, 2, 64}, {2, 50, 2, 64}, std::nullopt, 0.125, kBF16});
    cases.push_back({is_gradient, {2, 16, 3, 32}, {2, 128, 3, 32}, {2, 128, 3, 32}, Shape{2, 1, 1, 128}, 0.25, kBF16});
    cases.push_back({is_gradient, {2, 24, 4, 16}, {2, 40, 2, 16}, {2, 40, 2, 16}, Shape{1, 4, 24, 40}, 0.5, kF16});
  }
  return cases;
}

Example example_of(const Product& product) {
  const Product& p = product;
  const auto matrices = [&](int64_t rows, int64_t columns, bool is_transposed) {
    return Type{p.factors, {p.batch, is_transposed ? columns : rows, is_transposed ? rows : columns}};
  };
  const Type result = {p.result, {p.batch, p.rows, p.columns}};
  std::mt19937 random(1);
  Tensors operands = {random_tensor(matrices(p.rows, p.depth, p.transpose_a), random),
                      random_tensor(matrices(p.depth, p.columns, p.transpose_b), random)};
  if (p.addend == Product::Addend::kRow) operands.push_back(random_tensor({p.result, {p.columns}}, random));
  if (p.addend == Product::Addend::kMatrix) operands.push_back(random_tensor(result, random));

  const std::vector<double> a = to_doubles(operands[0]);
  const std::vector<double> b = to_doubles(operands[1]);
  const std::vector<double> addend = operands.size() > 2 ? to_doubles(operands[2]) : std::vector{0.0};
  std::vector<double> sums;
  Ints index(3);
  do {
    const int64_t n = index[0], i = index[1], j = index[2];
    double sum = addend[sums.size() % addend.size()];
    for (int64_t k = 0; k < p.depth; ++k) {
      sum += a[n * p.rows * p.depth + (p.transpose_a ? k * p.rows + i : i * p.depth + k)] *
             b[n * p.depth * p.columns + (p.transpose_b ? j * p.depth + k : k * p.columns + j)];
    }
    sums.push_back(sum);
  } while (advance(index, result.shape));
  return {operands, {from_doubles(result, sums)}};
}

Example example_of(const Convolution& convolution) {
  const Convolution& c = convolution;
  const int64_t last = std::ssize(c.w) - 1;
  Builder builder;
  const Value x = builder.input({c.dtype, c.x});
  const Value w = transpose(builder.input({c.dtype, c.w}), chain(Ints{0, last}, iota(1, last)));
  const Graph forward = builder.finish({conv(x, w, c.window, c.groups)});
  if (c.pass == Convolution::Pass::kForward) return evaluate(forward);
  const bool is_of_input = c.pass == Convolution::Pass::kInputGradient;
  const auto [x_w_dy, gradient] = evaluate(gradient_graph(forward, {is_of_input, !is_of_input}));
  return {look_up(x_w_dy, is_of_input ? std::vector{2, 1} : std::vector{0, 2}), gradient};
}

Example example_of(const Attention& attention) {
  const Attention& a = attention;
  Types types = {{a.dtype, a.q}, {a.dtype, a.k}, {a.dtype, a.v}};
  if (a.is_gradient) types.push_back({a.dtype, {a.q[0], a.q[1], a.q[2], a.v[3]}});
  if (a.mask) types.push_back({a.dtype, *a.mask});
  std::mt19937 random(1);
  Tensors operands;
  for (const Type& type : types) operands.push_back(random_tensor(type, random));
  if (a.mask) {
    std::vector<double> mask = to_doubles(operands.back());
    for (int64_t i = 0; i < std::ssize(mask); ++i) {
      const int64_t row = i / a.k[1];
      mask[i] = row == 0 || i % 3 == 0 ? -INFINITY : mask[i] - (row % 2 == 1 ? 1000 : 0);
    }
    operands.back() = from_doubles(types.back(), mask);
  }
  return {operands, results_of(attention, operands)};
}

Tensors results_of(const Attention& attention, const Tensors& operands) {
  Builder builder;
  Values inputs;
  for (const Tensor& operand : operands) inputs.push_back(builder.input(type_of(operand)));
  const Op& op = attention.is_gradient ? op::kAttentionGrad : op::kAttention;
  return exact_outputs(builder.finish(builder.add_multiple(op, inputs, {{"scale", attention.scale}})), operands);
}

std::string text_of(const Product& product) {
  const Product& p = product;
  return strf("{} x [{},{}] over {}, transposed {} {}, addend {}, {} to {}", p.batch, p.rows, p.columns, p.depth,
              p.transpose_a, p.transpose_b, static_cast<int>(p.addend), p.factors, p.result);
}

std::string text_of(const Convolution& convolution) {
  const Convolution& c = convolution;
  return strf("pass {} of {}{} by {} to {}", static_cast<int>(c.pass), c.dtype, to_string(c.x), to_string(c.w),
              to_string(c.y));
}

std::string text_of(const Attention& attention) {
  const Attention& a = attention;
  return strf("{} of {}{} on {}, mask {}", a.is_gradient ? "gradient" : "result", a.dtype, to_string(a.q),
              to_string(a.k), a.mask ? to_string(*a.mask) : "none");
}

double tolerance_of(DType dtype) {
  if (is_half(dtype)) return dtype == kBF16 ? 1e-2 : 2e-3;
  return dtype == kF32 ? 2e-5 : 1e-13;
}

}  // namespace gradloom::test
