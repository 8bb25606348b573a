// From the C structs to the library's options, which are set as text, by name.
#include <fmt/format.h>

#include <cmath>
#include <variant>

#include "handles.h"

using namespace gradloom;
using namespace gradloom::c_api;

namespace {

using Strings = std::vector<std::string>;
using Options = gradloom_options;

template <class... Types>
using MemberOf = std::variant<Types Options::*...>;
using Member = MemberOf<bool, int32_t, int64_t, uint64_t, double, const char*, const char* const*>;

// The fields that mean just what the option of their name does.
constexpr std::pair<const char*, Member> kFields[] = {
    {"batch_size", &Options::batch_size},
    {"seed", &Options::seed},
    {"threads", &Options::threads},
    {"device", &Options::device},
    {"tf32", &Options::tf32},
    {"precision", &Options::precision},
    {"memory_budget", &Options::memory_budget},
    {"loss", &Options::loss},
    {"output", &Options::output},
    {"ignore_index", &Options::ignore_index},
    {"label_smoothing", &Options::label_smoothing},
    {"freeze", &Options::freeze},
    {"trainable", &Options::trainable},
    {"reinit", &Options::reinit},
    {"lora", &Options::lora},
    {"lora_alpha", &Options::lora_alpha},
    {"lora_targets", &Options::lora_targets},
    {"batch_norm", &Options::batch_norm},
    {"dropout", &Options::dropout},
    {"optimizer", &Options::optimizer},
    {"lr", &Options::lr},
    {"schedule", &Options::schedule},
    {"warmup", &Options::warmup},
    {"momentum", &Options::momentum},
    {"nesterov", &Options::nesterov},
    {"eps", &Options::eps},
    {"weight_decay", &Options::weight_decay},
    {"clip_norm", &Options::clip_norm},
    {"ema", &Options::ema},
    {"steps", &Options::steps},
    {"micro_batches", &Options::micro_batches},
    {"epochs", &Options::epochs},
    {"shuffle", &Options::shuffle},
    {"drop_last", &Options::drop_last},
    {"checkpoint", &Options::checkpoint},
    {"checkpoint_every", &Options::checkpoint_every},
    {"resume", &Options::resume},
    {"patience", &Options::patience},
    {"keep_best", &Options::keep_best},
    {"parallel", &Options::parallel},
    {"zero", &Options::zero},
    {"timeout", &Options::timeout},
};

Strings texts_of(const char* const* list) { return list_of(list); }
template <class T>
Strings texts_of(T value) {
  return {fmt::format("{}", value)};
}
Strings texts_of(const double* numbers, size_t count, const char* name) {
  Strings texts;
  for (size_t i = 0; i < count; ++i) texts.push_back(fmt::format("{}", (&given(numbers, name))[i]));
  return texts;
}

void set_named(const char* const* named, Request& request) {
  for (const std::string& text : list_of(named)) {
    const size_t equals = text.find('=');
    const std::string name = text.substr(0, equals);
    const Option* option = find_option(name, request.use());
    const char* implied = option != nullptr && option->type == Option::Type::kFlag ? "true" : "";
    request.set(name, equals == std::string::npos ? implied : text.substr(equals + 1));
  }
}

void set_fields(const Options& o, Request& request) {
  Options usual;
  gradloom_options_init(&usual, sizeof usual);
  for (const auto& [name, member] : kFields) {
    const auto set = [&](auto field) {
      const bool is_nan = o.*field != o.*field;  // NOLINT(misc-redundant-expression)
      if (o.*field != usual.*field && !is_nan) request.set(name, texts_of(o.*field));
    };
    std::visit(set, member);
  }
  if (!std::isnan(o.loss_scale))
    request.set("loss_scale", o.loss_scale == 0 ? Strings{"auto"} : texts_of(o.loss_scale));
  if (o.new_head != 0) request.set("new_head", texts_of(o.new_head == -1 ? 0 : o.new_head));
  if (o.class_weights != nullptr || o.class_weight_count > 0) {
    if (o.class_weight_count == 0) throw UsageError("`class_weights` needs `class_weight_count`");
    request.set("class_weights", texts_of(o.class_weights, o.class_weight_count, "class_weights"));
  }
  if (!std::isnan(o.betas[0]) || !std::isnan(o.betas[1])) {
    const double betas[] = {std::isnan(o.betas[0]) ? 0.9 : o.betas[0], std::isnan(o.betas[1]) ? 0.999 : o.betas[1]};
    request.set("betas", texts_of(betas, 2, "betas"));
  }
}

// Those that hold more than text.
void set_objects(const Options& o, Request& request) {
  const auto refuse = [](bool is_idle, const char* name) {
    if (is_idle) throw UsageError(fmt::format("the option {} does not apply here", name));
  };
  refuse(o.loss_model != nullptr && find_option("loss-model", request.use()) == nullptr, "loss_model");
  refuse(o.on_step != nullptr && request.use() != kTrainCall, "on_step");
  refuse(o.on_validation != nullptr && request.use() != kTrainCall, "on_validation");
  refuse(o.cancellation != nullptr && request.use() == kExecutorCall, "cancellation");
  if (o.loss_model != nullptr)
    request.options.objective.loss_model = std::make_shared<Model>(o.loss_model->model.clone());
  RunOptions& run = request.options.run;
  if (o.on_note != nullptr) {
    run.notify = [tell = o.on_note, context = o.context](const std::string& note) { tell(context, note.c_str()); };
  }
  if (o.cancellation != nullptr) run.is_cancelled = [flag = o.cancellation->is_cancelled] { return flag->load(); };
}

}  // namespace

Strings c_api::list_of(const char* const* strings) {
  Strings list;
  for (; strings != nullptr && *strings != nullptr; ++strings) list.emplace_back(*strings);
  return list;
}

Request c_api::request_of(const gradloom_options* options, Use use) {
  Request request(use);
  if (options != nullptr) {
    set_fields(initialized(*options), request);
    set_named(options->named, request);
    set_objects(*options, request);
  }
  request.finish();
  request.read_files();
  return request;
}

DataOptions c_api::data_options_of(const gradloom_options* options, const gradloom_data_options& o) {
  if ((o.mean != nullptr || o.std != nullptr) != (o.channel_count > 0)) {
    throw UsageError("`mean` and `std` need `channel_count`, and that needs one of them");
  }
  const Request training = request_of(options, kTrainCall);
  Request request(kDatasetCall);
  request.options = training.options;
  request.set("target", list_of(o.targets));
  if (o.image_size != 0) request.set("image_size", texts_of(o.image_size));
  if (o.mean != nullptr) request.set("mean", texts_of(o.mean, o.channel_count, "mean"));
  if (o.std != nullptr) request.set("std", texts_of(o.std, o.channel_count, "std"));
  if (o.sequence_length != 0) request.set("sequence_length", texts_of(o.sequence_length));
  set_named(o.named, request);
  request.finish();
  request.read_files();
  if (o.like != nullptr) request.data.like = o.like->data;
  request.data.notify = training.options.run.notify;
  return request.data;
}

void gradloom_options_init(gradloom_options* options, size_t size) {
  initialize(options, size,
             {.loss_scale = NAN,
              .ignore_index = Loss().ignore_index,
              .lora_alpha = NAN,
              .lr = Optimizer().learning_rate,
              .momentum = NAN,
              .betas = {NAN, NAN},
              .eps = NAN,
              .weight_decay = NAN,
              .clip_norm = NAN,
              .ema = NAN,
              .micro_batches = 1,
              .epochs = 1,
              .shuffle = true,
              .timeout = Parallel().timeout});
}

void gradloom_data_options_init(gradloom_data_options* options, size_t size) { initialize(options, size, {}); }
void gradloom_binding_init(gradloom_binding* binding, size_t size) { initialize(binding, size, {}); }
