#include "training/optimizer.h"

#include <cmath>
#include <numbers>

#include "ops/ops.h"

namespace gradloom {
namespace {

void require(bool holds, const std::string& message) {
  if (!holds) throw UsageError(message);
}

void require_one_of(const char* what, const std::string& name, std::initializer_list<std::string_view> names) {
  require(std::ranges::find(names, name) != names.end(),
          strf("there is no {} '{}'; choose one of {}", what, name, join(names)));
}

void require_range(const char* what, double value, double end = INFINITY) {
  require(value >= 0 && value < end, strf("{} is {}; expected at least 0 and less than {}", what, value, end));
}

void clip(std::vector<Trainable>& parameters, double most) {
  Value squares = scalar(parameters[0].gradient.builder(), DType::kF64, 0);
  for (const Trainable& parameter : parameters) {
    squares = squares + convert(sum_all(square(parameter.gradient)), DType::kF64);
  }
  const Value factor = minimum(most / (sqrt(squares) + 1e-6), 1);
  for (Trainable& parameter : parameters) {
    parameter.gradient = parameter.gradient * convert(factor, parameter.gradient.dtype());
  }
}

// What depends only on the step is computed once, in f64 as PyTorch does, and narrowed for each weight.
class Rule {
 public:
  Rule(const Optimizer& options, Value rate, Value step, StateAccess& state)
      : options_(options),
        state_(state),
        decay_(options.weight_decay.value_or(options.kind == "adamw" ? 0.01 : 0)),
        rate_(rate) {
    const Value count = convert(step + 1, DType::kF64);
    retained_ = 1 - rate * decay_;
    step_size_ = rate / (1 - pow(options.beta1, count));
    root_correction_ = 1 / sqrt(1 - pow(options.beta2, count));
  }

  Value apply(const Trainable& parameter) const {
    const auto& [name, weight, gradient] = parameter;
    if (decay_ == 0) return weight - descent(name, gradient);
    if (options_.kind != "adamw") return weight - descent(name, gradient + weight * decay_);
    const Value change = descent(name, gradient);
    return weight * convert(retained_, weight.dtype()) - change;
  }

 private:
  Value descent(const std::string& name, Value gradient) const {
    return options_.kind == "sgd" ? sgd(name, gradient) : adam(name, gradient);
  }

  // Keeps `retain * old + term` under `name`.
  Value running(const std::string& name, double retain, Value term) const {
    const Value next = state_.read(name, term.type()) * retain + term;
    state_.write(name, next);
    return next;
  }

  Value sgd(const std::string& name, Value gradient) const {
    if (options_.momentum != 0) {
      const Value velocity = running("velocity/" + name, options_.momentum, gradient);
      gradient = options_.nesterov ? gradient + velocity * options_.momentum : velocity;
    }
    return gradient * convert(rate_, gradient.dtype());
  }

  Value adam(const std::string& name, Value gradient) const {
    const Value mean = running("mean/" + name, options_.beta1, gradient * (1 - options_.beta1));
    const Value mean_square =
        running("mean_square/" + name, options_.beta2, gradient * (1 - options_.beta2) * gradient);
    const Value root = sqrt(mean_square) * convert(root_correction_, gradient.dtype()) + options_.epsilon;
    return mean * convert(step_size_, gradient.dtype()) / root;
  }

  const Optimizer& options_;
  StateAccess& state_;
  double decay_;
  Value rate_;
  Value retained_;
  Value step_size_;
  Value root_correction_;
};

}  // namespace

void check_optimizer(const Optimizer& optimizer) {
  require_one_of("optimizer", optimizer.kind, {"adamw", "adam", "sgd"});
  require_one_of("schedule", optimizer.schedule, {"constant", "linear", "cosine"});
  require_range("the learning rate", optimizer.learning_rate);
  require_range("the momentum", optimizer.momentum);
  require_range("the first beta", optimizer.beta1, 1);
  require_range("the second beta", optimizer.beta2, 1);
  require_range("epsilon", optimizer.epsilon);
  require_range("the weight decay", optimizer.weight_decay.value_or(0));
  require_range("the clipping norm", optimizer.clip_norm.value_or(0));
  require(optimizer.kind == "sgd" || optimizer.momentum == 0,
          strf("momentum belongs to sgd; {} has betas", optimizer.kind));
  const Optimizer usual;
  require(optimizer.kind != "sgd" ||
              (optimizer.beta1 == usual.beta1 && optimizer.beta2 == usual.beta2 && optimizer.epsilon == usual.epsilon),
          "betas and epsilon belong to adam and adamw; sgd has momentum");
  require(!optimizer.nesterov || optimizer.momentum > 0, "Nesterov's variant needs sgd with momentum");
}

Value learning_rate(const Optimizer& optimizer, Value step, int64_t steps) {
  const Builder::Scope scope(step.builder(), {.role = Role::kSchedule});
  const Value done = convert(step, DType::kF64) / static_cast<double>(steps);
  if (optimizer.schedule == "linear") return optimizer.learning_rate * (1 - done);
  if (optimizer.schedule == "cosine") return optimizer.learning_rate * (0.5 + 0.5 * cos(std::numbers::pi * done));
  return full_like(done, optimizer.learning_rate);
}

Values add_update(const Optimizer& optimizer, std::vector<Trainable> parameters, Value rate, Value step,
                  StateAccess& state) {
  Builder& builder = step.builder();
  const Builder::Scope shared(builder, {.role = Role::kOptimize});
  const Rule rule(optimizer, rate, step, state);
  if (optimizer.clip_norm) clip(parameters, *optimizer.clip_norm);
  Values weights;
  for (const Trainable& parameter : parameters) {
    const Builder::Scope own(builder, {.role = Role::kOptimize, .source = parameter.name});
    weights.push_back(rule.apply(parameter));
  }
  return weights;
}

}  // namespace gradloom
