#include "session/settings.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "training/loss_scale.h"

namespace gradloom {

// NOLINTBEGIN(readability-identifier-naming)
NLOHMANN_JSON_SERIALIZE_ENUM(Precision,
                             {{Precision::kFp32, "fp32"}, {Precision::kBf16, "bf16"}, {Precision::kFp16, "fp16"}})
NLOHMANN_JSON_SERIALIZE_ENUM(LayerMode, {{LayerMode::kAsExported, "as-exported"},
                                         {LayerMode::kTraining, "training"},
                                         {LayerMode::kInference, "inference"},
                                         {LayerMode::kAuto, "auto"}})
// NOLINTEND(readability-identifier-naming)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScale, initial, is_automatic)

namespace {

using Json = nlohmann::json;

template <class T>
Json json_of(const T& value) {
  return value;
}
template <class T>
Json json_of(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <class T>
void read_into(const Json& json, T& value) {
  if (!json.is_null()) json.get_to(value);
}
template <class T>
void read_into(const Json& json, std::optional<T>& value) {
  if (!json.is_null()) json.get_to(value.emplace());
}

// Visits a list's length, and then each item's fields, with what to put after their names.
template <class Item, class Visit, class VisitItem>
void for_each_item(const char* noun, std::vector<Item>& items, const Visit& visit, const VisitItem& visit_item) {
  auto count = static_cast<std::uint16_t>(items.size());
  visit(strf("the {} count", noun), count);
  items.resize(count);
  for (size_t i = 0; i < items.size(); ++i) visit_item(items[i], strf(" of {} {}", noun, i + 1));
}

template <class Visit>
void for_each_setting(Objective& objective, const Visit& visit) {
  for_each_item("loss", objective.losses, visit, [&](Loss& loss, const std::string& place) {
    const std::string which = &loss == objective.losses.data() ? "" : place;
    visit("--loss" + which, loss.kind);
    visit("--output" + which, loss.output);
    visit("--loss target=" + which, loss.target);
    visit("--loss weight=" + which, loss.weight);
    visit("--ignore-index" + which, loss.ignore_index);
    visit("--class-axis" + which, loss.class_axis);
    visit("--label-smoothing" + which, loss.label_smoothing);
    visit("--class-weights" + which, loss.class_weights);
    visit("--scores" + which, loss.reads_probabilities);
    visit("--padding-mask" + which, loss.padding_mask);
    visit("--shift-labels" + which, loss.shift_labels);
  });
}

template <class Visit>
void for_each_setting(Tuning& tuning, const Visit& visit) {
  visit("--freeze", tuning.freeze);
  visit("--trainable", tuning.trainable);
  visit("--reinit", tuning.reinit);
  visit("--new-head", tuning.new_head);
  visit("--lora", tuning.lora.rank);
  visit("--lora-alpha", tuning.lora.alpha);
  visit("--lora-target", tuning.lora.targets);
  visit("--keep-merged", tuning.keep_merged);
  visit("--stop-gradient", tuning.stop_gradient);
  visit("--batch-norm", tuning.batch_norm);
  visit("--dropout", tuning.dropout);
  visit("--unfreeze", tuning.unfreeze);
  visit("--tie", tuning.tie);
  visit("--untie", tuning.untie);
}

template <class Visit>
void for_each_setting(Optimizer& optimizer, const Visit& visit) {
  visit("--optimizer", optimizer.kind);
  visit("--lr", optimizer.learning_rate);
  visit("--schedule", optimizer.schedule);
  visit("--warmup", optimizer.warmup);
  visit("--step-size", optimizer.step_size);
  visit("--gamma", optimizer.gamma);
  visit("--momentum", optimizer.momentum);
  visit("--nesterov", optimizer.nesterov);
  visit("the first of --betas", optimizer.beta1);
  visit("the second of --betas", optimizer.beta2);
  visit("--alpha", optimizer.alpha);
  visit("--centered", optimizer.centered);
  visit("--eps", optimizer.epsilon);
  visit("--weight-decay", optimizer.weight_decay);
  visit("--clip-norm", optimizer.clip_norm);
  visit("--ema", optimizer.average_decay);
  for_each_item("--group", optimizer.groups, visit, [&](ParameterGroup& group, const std::string& which) {
    visit("the pattern" + which, group.pattern);
    visit("the rate" + which, group.learning_rate);
    visit("the decay" + which, group.weight_decay);
  });
}

template <class Visit>
void for_each_setting(TrainOptions& options, const Visit& visit) {
  for_each_setting(options.objective, visit);
  for_each_setting(options.tuning, visit);
  for_each_setting(options.optimizer, visit);
  visit("--seed", options.run.seed);
  visit("--precision", options.run.precision);
  visit("--loss-scale", options.run.loss_scale);
  std::vector<std::string> axes;
  for (const auto& [name, axis] : options.run.sample_axes)
    axes.push_back(name + "=" + (axis ? std::to_string(*axis) : "none"));
  visit("--sample-axis", axes);
  for (const std::string& axis : axes) options.run.sample_axes.insert(parse_sample_axis(axis));
  visit("--drop-last", options.drop_last);
  visit("--keep-best", options.validation.keep_best);
  bool is_in_order = !options.shuffle;
  visit("--no-shuffle", is_in_order);
  options.shuffle = !is_in_order;
}

}  // namespace

std::map<std::string, std::string> write_settings(TrainOptions options) {
  options.run.loss_scale = loss_scale_of(options.run);
  std::map<std::string, std::string> settings;
  for_each_setting(options, [&](const std::string& name, const auto& value) {
    settings["option/" + name] = json_of(value).dump(-1, ' ', false, Json::error_handler_t::replace);
  });
  return settings;
}

TrainOptions read_settings(const std::map<std::string, std::string>& settings) {
  TrainOptions options;
  for_each_setting(options, [&](const std::string& name, auto& value) {
    const auto found = settings.find("option/" + name);
    try {
      if (found != settings.end()) read_into(Json::parse(found->second), value);
    } catch (const Json::exception&) {
      fail("{} cannot be {}", name, found->second);
    }
  });
  return options;
}

}  // namespace gradloom
