#include "network/weights.h"

#include <array>
#include <cmath>

#include "network/adaptation.h"

namespace gradloom {
namespace {

using Kind = onnx::Parameter::Kind;

class Chooser {
 public:
  Chooser(const onnx::Model& model, const Tuning& tuning, const std::set<std::string>& needed, onnx::Inquiry& inquiry)
      : parameters_(onnx::find_parameters(model)), tuning_(tuning), needed_(needed), inquiry_(inquiry) {
    check_patterns("--freeze", tuning.freeze, parameters_);
    check_patterns("--unfreeze", tuning.unfreeze, parameters_);
    check_patterns("--trainable", tuning.trainable, parameters_);
    for (const std::string& pattern : chain(tuning.freeze, tuning.unfreeze, tuning.trainable)) {
      const auto is_weight = [&](const onnx::Parameter& one) {
        return one.kind == Kind::kWeight && matches(pattern, one);
      };
      if (std::ranges::any_of(parameters_, is_weight)) broad_.insert(pattern);
    }
  }

  std::vector<Weight> run(const onnx::Precedent& precedent) {
    std::vector<Weight> weights;
    for (const onnx::Parameter& parameter : parameters_) {
      Weight& weight = weights.emplace_back(Weight{parameter});
      if (weight.kind == Kind::kStatistic) continue;
      if (precedent) follow(*precedent, weight);
      if (weight.kind != Kind::kWeight) take_answer(weight);
      if (weight.kind != Kind::kConstant) decide(weight);
    }
    for (const std::string& pattern : tuning_.unfreeze) {
      const auto is_free = [&](const Weight& weight) {
        return matches(pattern, weight) && weight.kind != Kind::kStatistic && !matches_any(tuning_.freeze, weight);
      };
      require(std::ranges::any_of(weights, is_free),
              "--unfreeze '{}' matches only running statistics and what --freeze matches; to train some parameters "
              "alone, use --trainable",
              pattern);
    }
    for (const onnx::Group& group : group_by_pattern(open_, parameters_)) {
      const bool is_one = group.tensors.size() == 1;
      inquiry_.ask({strf("{} {} train? {} {}.", is_one ? "Does" : "Do", onnx::list_names(group.tensors),
                         is_one ? "It is" : "Each is", group.reason),
                    group.tensors,
                    {group.spell("--unfreeze"), group.spell("--freeze")}});
    }
    return weights;
  }

 private:
  void follow(const std::set<std::string>& trained, Weight& weight) const {
    const bool is_left_out = matches_any(tuning_.freeze, weight) || uses_lora(tuning_);
    if (trained.contains(weight.name)) {
      weight.kind = Kind::kWeight;
    } else if (weight.kind == Kind::kInDoubt || !is_left_out) {
      weight.kind = Kind::kConstant;
    }
    weight.reason = "as when the run began";
  }

  // A glob that takes in a whole layer says nothing of whether that layer's epsilon is a parameter.
  bool singles_out(const onnx::Names& patterns, const Weight& weight) const {
    return std::ranges::any_of(patterns, [&](const std::string& pattern) {
      return pattern == weight.name || (!broad_.contains(pattern) && matches(pattern, weight));
    });
  }

  void take_answer(Weight& weight) const {
    const bool is_open = weight.kind == Kind::kInDoubt;
    const bool is_constant = singles_out(tuning_.freeze, weight);
    const bool is_weight =
        singles_out(tuning_.unfreeze, weight) ||
        (is_open ? singles_out(tuning_.trainable, weight) : onnx::has(tuning_.trainable, weight.name));
    if (is_open && (is_constant || is_weight))
      inquiry_.remember({onnx::kTrainsTopic, weight.name}, is_constant ? 0 : 1);
    if (is_constant) {
      weight.kind = Kind::kConstant;
      if (is_open) weight.reason = "matched by --freeze";
    } else if (is_weight || (is_open && matches_any(tuning_.unfreeze, weight))) {
      weight.kind = Kind::kWeight;
      weight.reason = matches_any(tuning_.unfreeze, weight) ? "matched by --unfreeze" : "named by --trainable";
    }
  }

  void decide(Weight& weight) {
    const bool is_wanted = matches_any(tuning_.trainable, weight) || matches_any(tuning_.unfreeze, weight);
    if (matches_any(tuning_.freeze, weight)) {
      weight.reason = "matched by --freeze";
    } else if (!is_wanted && uses_lora(tuning_)) {
      weight.reason = "frozen by --lora";
    } else if (!is_wanted && !tuning_.trainable.empty()) {
      weight.reason = "not matched by --trainable";
    } else if (!needed_.contains(weight.name)) {
      weight.reason = "the loss does not depend on it";
    } else if (weight.kind == Kind::kInDoubt) {
      open_[weight.name] = std::exchange(weight.reason, "an open question");
    } else {
      weight.is_trainable = is_wanted || !weight.is_frozen;
      if (is_wanted && weight.is_frozen) weight.reason = "frozen in its source, but named by an option";
    }
  }

  std::vector<onnx::Parameter> parameters_;
  const Tuning& tuning_;
  const std::set<std::string>& needed_;
  onnx::Inquiry& inquiry_;
  std::set<std::string> broad_;              // the patterns that match a tensor which is known to be a parameter
  std::map<std::string, std::string> open_;  // with the reasons
};

}  // namespace

std::vector<Weight> choose_weights(const onnx::Model& model, const Tuning& tuning, const std::set<std::string>& needed,
                                   onnx::Inquiry& inquiry, const onnx::Precedent& precedent) {
  return Chooser(model, tuning, needed, inquiry).run(precedent);
}

onnx::Names describe(const std::vector<Weight>& weights, const onnx::Model& model) {
  struct Part {
    onnx::Names names;
    int64_t numbers = 0;
  };
  std::array<Part, 3> parts;
  for (const Weight& weight : weights) {
    const int64_t size = model.graph.initializers.at(weight.name).value.size();
    const bool is_literal = weight.kind == Kind::kConstant && size <= 1;
    if (!weight.is_trainable && (weight.kind == Kind::kStatistic || is_literal)) continue;
    Part& part = parts[weight.is_trainable ? 0 : weight.kind == Kind::kConstant ? 2 : 1];
    part.names.push_back(weight.name);
    part.numbers += size;
  }
  onnx::Names lines;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].names.empty()) continue;
    lines.push_back(strf("{} {} {} in {}", std::array{"training", "frozen:", "constant:"}[i], parts[i].numbers,
                         parts[i].numbers == 1 ? "number" : "numbers", onnx::list_names(parts[i].names, 2)));
  }
  return lines;
}

onnx::Names choose_reinit(const onnx::Model& model, const onnx::Names& patterns) {
  std::vector<onnx::Parameter> parameters = onnx::find_parameters(model);
  std::erase_if(parameters, [&](const onnx::Parameter& parameter) {
    return (parameter.kind == Kind::kConstant || parameter.kind == Kind::kInDoubt) &&
           std::ranges::count(patterns, parameter.name) == 0;
  });
  check_patterns("--reinit", patterns, parameters);
  onnx::Names names;
  for (const onnx::Parameter& parameter : parameters) {
    if (matches_any(patterns, parameter)) names.push_back(parameter.name);
  }
  return names;
}

bool is_finite(const Tensor& tensor) {
  return visit_dtype(tensor.dtype(), [&]<class T>() {
    return std::all_of(tensor.data<T>(), tensor.data<T>() + tensor.size(),
                       [](T x) { return std::isfinite(static_cast<Arithmetic<T>>(x)); });
  });
}

void add_to_state(const std::vector<Weight>& weights, const onnx::Model& model, State& state) {
  for (const Weight& weight : weights) {
    const Tensor& value = model.graph.initializers.at(weight.name).value;
    if (weight.is_state()) {
      state[weight.key()] = weight.is_trainable && is_half(value.dtype()) ? converted(value, DType::kF32) : value;
    }
  }
}

void store_weights(const std::vector<Weight>& weights, const State& state, onnx::Model& model) {
  for (const Weight& weight : weights) {
    if (!can_change(weight)) continue;
    Tensor& value = model.graph.initializers.at(weight.name).value;
    value = converted(state.at(weight.result_key(state)), value.dtype());
    check(is_finite(value), "'{}' is not finite after the last step; lower --lr, or use --clip-norm", weight.name);
  }
}

}  // namespace gradloom
