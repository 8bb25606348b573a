#include "training/optimizer.h"

#include <functional>

#include "ops/ops.h"
#include "training/schedule.h"
#include "training/update_rules.h"
#include "training/usage.h"

namespace gradloom {
namespace {

const UpdateRule& rule_named(std::string_view name) { return row_named(update_rules(), name, "optimizer"); }

Settings settings_of(const Optimizer& options, const ParameterGroup& group, const Settings& usual) {
  return {.weight_decay = group.weight_decay.value_or(options.weight_decay.value_or(usual.weight_decay)),
          .momentum = options.momentum.value_or(usual.momentum),
          .nesterov = options.nesterov ? options.nesterov : usual.nesterov,
          .beta1 = options.beta1.value_or(usual.beta1),
          .beta2 = options.beta2.value_or(usual.beta2),
          .alpha = options.alpha.value_or(usual.alpha),
          .centered = options.centered,
          .epsilon = options.epsilon.value_or(usual.epsilon)};
}

// Refuses an option that is given to an optimizer whose defaults do not show that it `has` it.
void check_belongs(const UpdateRule& chosen, const char* option, bool is_given,
                   const std::function<bool(const Settings&)>& has) {
  std::vector<std::string_view> owners;
  for (const UpdateRule& rule : update_rules()) {
    if (has(rule.defaults) || (!rule.others.empty() && has(rule_named(rule.others).defaults))) {
      owners.push_back(rule.name);
    }
  }
  require(!is_given || std::ranges::count(owners, chosen.name) > 0, "{} belongs to {}, and the optimizer is {}", option,
          join(owners), chosen.name);
}

void check_settings(const Optimizer& options) {
  const UpdateRule& rule = rule_named(options.kind);
  const auto has = [](double Settings::* setting) {
    return [setting](const Settings& usual) { return usual.*setting != Settings::kAbsent; };
  };
  check_belongs(rule, "--momentum", options.momentum.value_or(0) != 0, has(&Settings::momentum));
  check_belongs(rule, "--nesterov", options.nesterov == true,
                [](const Settings& usual) { return usual.nesterov.has_value(); });
  check_belongs(rule, "--betas", options.beta1 || options.beta2, has(&Settings::beta1));
  check_belongs(rule, "--alpha", options.alpha.has_value(), has(&Settings::alpha));
  check_belongs(rule, "--centered", options.centered, has(&Settings::alpha));
  check_belongs(rule, "--eps", options.epsilon.has_value(), has(&Settings::epsilon));
  require(options.nesterov != true || options.momentum.value_or(rule.defaults.momentum) > 0,
          "Nesterov's variant needs a --momentum above 0");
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

}  // namespace

void check_optimizer(const Optimizer& optimizer) {
  check_settings(optimizer);
  check_schedule(optimizer);
  require_range("the learning rate", optimizer.learning_rate);
  require_range("the momentum", optimizer.momentum.value_or(0));
  require_range("the first beta", optimizer.beta1.value_or(0), 1);
  require_range("the second beta", optimizer.beta2.value_or(0), 1);
  require_range("alpha", optimizer.alpha.value_or(0), 1);
  require_range("epsilon", optimizer.epsilon.value_or(0));
  require_range("the weight decay", optimizer.weight_decay.value_or(0));
  require_range("the clipping norm", optimizer.clip_norm.value_or(0));
  require_range("the decay of the average", optimizer.average_decay.value_or(0), 1);
  for (const ParameterGroup& group : optimizer.groups) {
    require(group.learning_rate || group.weight_decay,
            "--group '{0}' sets nothing; write '{0},lr=X' or '{0},weight-decay=Y'", group.pattern);
    require_range("a group's learning rate", group.learning_rate.value_or(0));
    require_range("a group's weight decay", group.weight_decay.value_or(0));
  }
}

Values add_update(const Optimizer& optimizer, std::vector<Trainable> parameters, Value factor, Value step,
                  StateAccess& state) {
  Builder& builder = step.builder();
  const Builder::Scope shared(builder, {.role = Role::kOptimize});
  const UpdateRule& chosen = rule_named(optimizer.kind);
  const Value count = convert(step + 1, DType::kF64);
  if (optimizer.clip_norm) clip(parameters, *optimizer.clip_norm);
  // The decay and epsilon are the chosen rule's, and mean something else to the rule that takes the other parameters.
  const Optimizer for_others = {.beta1 = optimizer.beta1, .beta2 = optimizer.beta2};
  Values weights;
  for (const Trainable& parameter : parameters) {
    const Builder::Scope own(builder, {.role = Role::kOptimize, .source = parameter.name});
    const UpdateRule& rule = chosen.others.empty() || parameter.is_matrix ? chosen : rule_named(chosen.others);
    const Settings settings = settings_of(&rule == &chosen || parameter.keeps_settings ? optimizer : for_others,
                                          parameter.group, rule.defaults);
    const Value rate = parameter.group.learning_rate.value_or(optimizer.learning_rate) * factor;
    weights.push_back(rule.next_weight(
        {settings, parameter.name, parameter.weight, parameter.gradient, parameter.is_transposed, rate, count, state}));
  }
  return weights;
}

Value next_average(Value average, Value weight, double decay, Value step) {
  const Value moved = average + (weight - average) * (1 - decay);
  return select(equal(step, 0), weight, moved);
}

}  // namespace gradloom
