#include "session/weights.h"

#include <fnmatch.h>

#include <cmath>
#include <functional>

#include "base/suggest.h"

namespace gradloom {
namespace {

using Kind = onnx::Parameter::Kind;

}  // namespace

bool glob_matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool matches(const std::string& pattern, const onnx::Parameter& parameter) {
  return std::ranges::any_of(chain(onnx::Names{parameter.name}, parameter.aliases),
                             [&](const std::string& name) { return glob_matches(pattern, name); });
}

bool matches_any(const onnx::Names& patterns, const onnx::Parameter& parameter) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches(pattern, parameter); });
}

void check_patterns(const char* option, const onnx::Names& patterns, const std::vector<onnx::Parameter>& parameters,
                    const char* what) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(parameters, std::bind_front(matches, pattern))) continue;
    onnx::Names names;
    for (const onnx::Parameter& parameter : parameters) names.push_back(parameter.name);
    for (const onnx::Parameter& parameter : parameters) names = chain(std::move(names), parameter.aliases);
    fail("{} '{}' matches no {}{}; `gradloom plan` lists the parameters", option, pattern, what,
         suggest(pattern, names));
  }
}

std::vector<Weight> choose_weights(const onnx::Model& model, const Tuning& tuning,
                                   const std::set<std::string>& needed) {
  const std::vector<onnx::Parameter> parameters = onnx::find_parameters(model);
  check_patterns("--freeze", tuning.freeze, parameters);
  check_patterns("--trainable", tuning.trainable, parameters);
  std::vector<Weight> weights;
  for (const onnx::Parameter& parameter : parameters) {
    Weight& weight = weights.emplace_back(Weight{parameter});
    // A glob that takes in a whole layer should not train that layer's epsilon, so a constant needs its exact name.
    const bool is_named = std::ranges::find(tuning.trainable, weight.name) != tuning.trainable.end();
    if (weight.kind == Kind::kStatistic || (weight.kind == Kind::kConstant && !is_named)) continue;
    if (matches_any(tuning.freeze, parameter)) {
      weight.reason = "matched by --freeze";
    } else if (!tuning.trainable.empty() && !matches_any(tuning.trainable, parameter)) {
      weight.reason = "not matched by --trainable";
    } else if (!needed.contains(weight.name)) {
      weight.reason = "the loss does not depend on it";
    } else {
      weight.is_trainable = true;
      if (weight.kind == Kind::kConstant) weight.reason = "named by --trainable";
    }
  }
  return weights;
}

onnx::Names choose_reinit(const onnx::Model& model, const onnx::Names& patterns) {
  std::vector<onnx::Parameter> parameters = onnx::find_parameters(model);
  std::erase_if(parameters, [&](const onnx::Parameter& parameter) {
    return parameter.kind == Kind::kConstant && std::ranges::count(patterns, parameter.name) == 0;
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

Arrays cloned(Arrays arrays) {
  for (auto& [name, array] : arrays) array = array.clone();
  return arrays;
}

void overwrite(Arrays tensors, const Arrays& values) {
  for (const auto& [name, value] : values) {
    if (!tensors.contains(name)) {
      onnx::Names known;
      for (const auto& [other, tensor] : tensors) known.push_back(other);
      throw UsageError(strf("there is no weight '{}'{}", name, suggest(name, known)));
    }
    require(value.data() != nullptr || value.size() == 0, "the new value of '{}' has no memory", name);
    require(value.shape() == tensors[name].shape(), "the weight '{}' is {}, but its new value is {}", name,
            type_of(tensors[name]), type_of(value));
  }
  for (const auto& [name, value] : values) {
    convert_elements(value.dtype(), value.data(), tensors[name].dtype(), tensors[name].data(), value.size());
  }
}

void add_to_state(const std::vector<Weight>& weights, const onnx::Model& model, Arrays& state) {
  for (const Weight& weight : weights) {
    const Tensor& value = model.graph.initializers.at(weight.name).value;
    if (weight.is_state()) {
      state[weight.key()] = weight.is_trainable && is_half(value.dtype()) ? converted(value, DType::kF32) : value;
    }
  }
}

void store_weights(const std::vector<Weight>& weights, const Arrays& state, onnx::Model& model) {
  for (const Weight& weight : weights) {
    if (!weight.is_trainable && weight.kind != Kind::kStatistic) continue;
    Tensor& value = model.graph.initializers.at(weight.name).value;
    value = converted(state.at(weight.result_key(state)), value.dtype());
    check(is_finite(value), "'{}' is not finite after the last step; lower --lr, or use --clip-norm", weight.name);
  }
}

}  // namespace gradloom
