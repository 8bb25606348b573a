// The table of optimizers: for each, its defaults and how it moves one parameter.
#pragma once

#include <optional>
#include <span>

#include "training/state.h"

namespace gradloom {

struct Settings {
  // For what an optimizer does not have.
  static constexpr double kAbsent = -1;

  double weight_decay = 0;
  double momentum = kAbsent;
  std::optional<bool> nesterov;
  double beta1 = kAbsent;
  double beta2 = kAbsent;
  double alpha = kAbsent;
  bool centered = false;
  double epsilon = kAbsent;
};

// One step of one parameter. What depends only on the step is computed in f64, as PyTorch does, and then narrowed.
struct Update : Settings {
  std::string name;
  Value weight;
  Value gradient;
  bool is_transposed;  // from how PyTorch holds it
  Value rate;
  Value count;  // of this step, from 1
  StateAccess& state;

  Value narrowed(Value number) const;
  // Keeps `retain * old + term` under this label and the parameter's name, and returns it.
  Value running(const std::string& label, double retain, Value term) const;
};

struct UpdateRule {
  std::string_view name;
  Value (*next_weight)(const Update&);
  Settings defaults;
  // If the rule is only for layers' matrices, the rule for the other parameters.
  std::string_view others;
};

std::span<const UpdateRule> update_rules();

}  // namespace gradloom
