#include "training/update_rules.h"

#include <array>
#include <cmath>

#include "ops/ops.h"

namespace gradloom {
namespace {

Value norm(Value x) { return sqrt(sum_all(square(x))); }

// The two forms of weight decay.
Value penalized_gradient(const Update& n) {
  return n.weight_decay == 0 ? n.gradient : n.gradient + n.weight * n.weight_decay;
}
Value shrunk_weight(const Update& n) {
  return n.weight_decay == 0 ? n.weight : n.weight * n.narrowed(1 - n.rate * n.weight_decay);
}

Value mean(const Update& n, double retain, Value g) { return n.running("mean", retain, g * (1 - retain)); }
Value mean_square(const Update& n, double retain, Value g) {
  return n.running("mean_square", retain, g * (1 - retain) * g);
}

Value sgd(const Update& n) {
  Value g = penalized_gradient(n);
  if (n.momentum != 0) {
    const Value velocity = n.running("velocity", n.momentum, g);
    g = n.nesterov == true ? g + velocity * n.momentum : velocity;
  }
  return n.weight - g * n.narrowed(n.rate);
}

// rate m / (sqrt(v) + epsilon), where both moments are corrected for starting at 0.
Value adam_step(const Update& n, Value g, Value rate) {
  const Value m = mean(n, n.beta1, g);
  const Value v = mean_square(n, n.beta2, g);
  const Value root = sqrt(v) * n.narrowed(1 / sqrt(1 - pow(n.beta2, n.count))) + n.epsilon;
  return m * n.narrowed(rate / (1 - pow(n.beta1, n.count))) / root;
}

Value adam(const Update& n) { return n.weight - adam_step(n, penalized_gradient(n), n.rate); }

Value adamw(const Update& n) {
  const Value step = adam_step(n, n.gradient, n.rate);
  return shrunk_weight(n) - step;
}

Value rmsprop(const Update& n) {
  const Value g = penalized_gradient(n);
  Value variance = mean_square(n, n.alpha, g);
  // Rounding can take the difference below 0, where the gradient hardly changes.
  if (n.centered) variance = maximum(variance - square(mean(n, n.alpha, g)), 0);
  Value step = g / (sqrt(variance) + n.epsilon);
  if (n.momentum != 0) step = n.running("velocity", n.momentum, step);
  return n.weight - step * n.narrowed(n.rate);
}

Value adagrad(const Update& n) {
  const Value g = penalized_gradient(n);
  const Value root = sqrt(n.running("sum_square", 1, square(g))) + n.epsilon;
  return n.weight - g * n.narrowed(n.rate) / root;
}

// Algorithm 2 of You et al., "Large Batch Optimization for Deep Learning" (2020), with the identity for its phi.
Value lamb(const Update& n) {
  Value step = adam_step(n, n.gradient, full_like(n.rate, 1));
  step = step + n.weight * n.weight_decay;
  const Value weight_norm = norm(n.weight);
  const Value step_norm = norm(step);
  const Value trust = select(minimum(weight_norm, step_norm) > 0, weight_norm / step_norm, 1);
  return n.weight - step * (trust * n.narrowed(n.rate));
}

// Takes the singular values to about 1, by Keller Jordan's quintic Newton-Schulz iteration.
Value orthogonalized(Value x, double epsilon) {
  constexpr int kIterations = 5;
  constexpr double kA = 3.4445;
  constexpr double kB = -4.7750;
  constexpr double kC = 2.0315;
  const bool is_tall = x.dim(0) > x.dim(1);  // the Gram matrix is that of the shorter side
  x = x / maximum(norm(x), epsilon);
  for (int i = 0; i < kIterations; ++i) {
    const Value gram = product(x, is_tall, x, !is_tall);
    const Value polynomial = kC * matmul(gram, gram);
    const Value factor = polynomial + kB * gram;
    const Value change = is_tall ? matmul(x, factor) : matmul(factor, x);
    x = kA * x + change;
  }
  return x;
}

Value muon(const Update& n) {
  Value g = mean(n, n.momentum, n.gradient);
  if (n.nesterov == true) g = g + (n.gradient - g) * (1 - n.momentum);
  const Shape matrix = {g.dim(0), element_count(sublist(g.shape(), 1))};
  const double outputs_per_input =
      static_cast<double>(matrix[n.is_transposed ? 1 : 0]) / static_cast<double>(matrix[n.is_transposed ? 0 : 1]);
  const Value direction = reshape(orthogonalized(reshape(g, matrix), n.epsilon), g.shape());
  const Value step = direction * n.narrowed(n.rate * std::sqrt(std::max(1.0, outputs_per_input)));
  return shrunk_weight(n) - step;
}

constexpr auto kRules = std::to_array<UpdateRule>({
    {"adamw", adamw, {.weight_decay = 0.01, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8}},
    {"adam", adam, {.beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8}},
    {"sgd", sgd, {.momentum = 0, .nesterov = false}},
    {"rmsprop", rmsprop, {.momentum = 0, .alpha = 0.99, .epsilon = 1e-8}},
    {"adagrad", adagrad, {.epsilon = 1e-10}},
    {"lamb", lamb, {.weight_decay = 0.01, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-6}},
    {"muon", muon, {.weight_decay = 0.1, .momentum = 0.95, .nesterov = true, .epsilon = 1e-7}, "adamw"},
});

}  // namespace

Value Update::narrowed(Value number) const { return convert(number, weight.dtype()); }

Value Update::running(const std::string& label, double retain, Value term) const {
  const StateKey key = {StateKey::Kind::kOptimizer, name, label};
  const Value next = state.read(key, term.type()) * retain + term;
  state.write(key, next);
  return next;
}

std::span<const UpdateRule> update_rules() { return kRules; }

}  // namespace gradloom
