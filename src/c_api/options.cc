#include <algorithm>
#include <cmath>

#include "handles.h"

using namespace gradloom;
using namespace gradloom::c_api;

namespace {

void set(std::string& field, const char* value) {
  if (value != nullptr) field = value;
}
std::optional<double> unless_nan(double value) { return std::isnan(value) ? std::nullopt : std::optional(value); }
std::optional<int64_t> unless_zero(int64_t value) { return value == 0 ? std::nullopt : std::optional(value); }

RunOptions how_to_run(const gradloom_options& o) {
  RunOptions run = {
      .batch_size = o.batch_size, .seed = o.seed, .threads = o.threads, .memory_budget = unless_zero(o.memory_budget)};
  set(run.device, o.device);
  run.tf32 = o.tf32;
  for (const std::string& text : list_of(o.sample_axes)) run.sample_axes.insert(parse_sample_axis(text));
  if (o.precision != nullptr) run.precision = parse_precision(o.precision);
  if (!std::isnan(o.loss_scale)) run.loss_scale = o.loss_scale == 0 ? LossScale() : LossScale{o.loss_scale, false};
  if (o.on_note != nullptr) {
    run.notify = [tell = o.on_note, context = o.context](const std::string& note) { tell(context, note.c_str()); };
  }
  if (o.cancellation != nullptr) run.is_cancelled = [flag = o.cancellation->is_cancelled] { return flag->load(); };
  return run;
}

Objective objective_of(const gradloom_options& o) {
  Objective objective;
  if (o.loss_model != nullptr) objective.loss_model = std::make_shared<Model>(o.loss_model->model.clone());
  if (o.loss == nullptr) return objective;
  Loss loss = {.kind = o.loss, .ignore_index = o.ignore_index, .label_smoothing = o.label_smoothing};
  set(loss.output, o.output);
  set(loss.padding_mask, o.padding_mask);
  loss.class_axis = unless_zero(o.class_axis);
  if (o.scores != nullptr) loss.reads_probabilities = parse_scores(o.scores);
  if (o.shift_labels || o.no_shift_labels) loss.shift_labels = o.shift_labels;
  if (o.class_weight_count > 0)
    loss.class_weights.assign(&given(o.class_weights, "class_weights"), o.class_weights + o.class_weight_count);
  objective.losses = {loss};
  return objective;
}

Tuning tuning_of(const gradloom_options& o) {
  Tuning tuning = {.freeze = list_of(o.freeze),
                   .trainable = list_of(o.trainable),
                   .reinit = list_of(o.reinit),
                   .new_head = o.new_head == -1 ? 0 : unless_zero(o.new_head),
                   .lora = {o.lora, unless_nan(o.lora_alpha), list_of(o.lora_targets)},
                   .keep_merged = o.keep_merged,
                   .stop_gradient = list_of(o.stop_gradient),
                   .unfreeze = list_of(o.unfreeze),
                   .untie = list_of(o.untie)};
  for (const std::string& pair : list_of(o.tie)) tuning.tie.push_back(parse_tie(pair));
  if (o.batch_norm != nullptr) tuning.batch_norm = parse_layer_mode(o.batch_norm);
  if (o.dropout != nullptr) tuning.dropout = parse_layer_mode(o.dropout);
  return tuning;
}

Optimizer optimizer_of(const gradloom_options& o) {
  Optimizer optimizer = {.learning_rate = o.lr,
                         .warmup = o.warmup,
                         .momentum = unless_nan(o.momentum),
                         .nesterov = o.nesterov || o.no_nesterov ? std::optional(o.nesterov) : std::nullopt,
                         .beta1 = unless_nan(o.betas[0]),
                         .beta2 = unless_nan(o.betas[1]),
                         .epsilon = unless_nan(o.eps),
                         .weight_decay = unless_nan(o.weight_decay),
                         .clip_norm = unless_nan(o.clip_norm),
                         .average_decay = unless_nan(o.ema)};
  set(optimizer.kind, o.optimizer);
  set(optimizer.schedule, o.schedule);
  return optimizer;
}

Parallel parallel_of(const gradloom_options& o) {
  Parallel parallel = {.zero = static_cast<int>(std::clamp<int64_t>(o.zero, INT32_MIN, INT32_MAX)),
                       .timeout = o.timeout};
  if (o.parallel != nullptr) parse_layout(o.parallel, parallel);
  return parallel;
}

// Each option's name, and whether it is set.
using Settings = std::initializer_list<std::pair<const char*, bool>>;

void refuse(Settings settings, const std::string& reason) {
  for (const auto& [name, is_set] : settings) {
    if (is_set) throw UsageError(std::string("the option `") + name + "` " + reason);
  }
}

bool is_set(double number) { return !std::isnan(number); }
bool is_set(const char* const* list) { return list != nullptr && *list != nullptr; }

void refuse_learning(const gradloom_options& o, const std::string& reason) {
  refuse({{"loss", o.loss != nullptr},
          {"loss_model", o.loss_model != nullptr},
          {"loss_scale", is_set(o.loss_scale)},
          {"freeze", is_set(o.freeze)},
          {"trainable", is_set(o.trainable)},
          {"unfreeze", is_set(o.unfreeze)},
          {"tie", is_set(o.tie)},
          {"untie", is_set(o.untie)},
          {"keep_merged", o.keep_merged},
          {"stop_gradient", is_set(o.stop_gradient)},
          {"reinit", is_set(o.reinit)},
          {"new_head", o.new_head != 0},
          {"lora", o.lora != 0},
          {"lora_alpha", is_set(o.lora_alpha)},
          {"lora_targets", is_set(o.lora_targets)},
          {"optimizer", o.optimizer != nullptr},
          {"lr", o.lr != Optimizer().learning_rate},
          {"schedule", o.schedule != nullptr},
          {"warmup", o.warmup != 0},
          {"momentum", is_set(o.momentum)},
          {"nesterov", o.nesterov},
          {"no_nesterov", o.no_nesterov},
          {"betas", is_set(o.betas[0]) || is_set(o.betas[1])},
          {"eps", is_set(o.eps)},
          {"weight_decay", is_set(o.weight_decay)},
          {"clip_norm", is_set(o.clip_norm)},
          {"ema", is_set(o.ema)},
          {"steps", o.steps != 0},
          {"micro_batches", o.micro_batches != 1}},
         reason);
}

void refuse_loop(const gradloom_options& o) {
  refuse({{"epochs", o.epochs != 1},
          {"shuffle", !o.shuffle},
          {"drop_last", o.drop_last},
          {"checkpoint", o.checkpoint != nullptr},
          {"checkpoint_every", o.checkpoint_every != 0},
          {"resume", o.resume},
          {"patience", o.patience != 0},
          {"keep_best", o.keep_best},
          {"on_step", o.on_step != nullptr},
          {"on_validation", o.on_validation != nullptr},
          {"parallel", o.parallel != nullptr},
          {"zero", o.zero != 0},
          {"timeout", o.timeout != Parallel().timeout}},
         "is for gradloom_train alone");
}

void refuse_idle(const gradloom_options& o, Purpose purpose) {
  if (purpose != Purpose::kTraining) refuse_loop(o);
  if (purpose == Purpose::kPredicting) {
    const std::string reason = "does not apply to gradloom_predict";
    refuse_learning(o, reason);
    refuse({{"batch_norm", o.batch_norm != nullptr}, {"dropout", o.dropout != nullptr}}, reason);
  }
  if (purpose == Purpose::kExecuting) {
    const std::string reason = "does not apply to an executor";
    refuse_learning(o, reason);
    refuse({{"batch_size", o.batch_size != 0},
            {"sample_axes", is_set(o.sample_axes)},
            {"memory_budget", o.memory_budget != 0},
            {"cancellation", o.cancellation != nullptr}},
           reason);
  }
  if (o.loss == nullptr) {
    refuse({{"output", o.output != nullptr},
            {"ignore_index", o.ignore_index != Loss().ignore_index},
            {"class_axis", o.class_axis != 0},
            {"scores", o.scores != nullptr},
            {"padding_mask", o.padding_mask != nullptr},
            {"shift_labels", o.shift_labels || o.no_shift_labels},
            {"label_smoothing", o.label_smoothing != 0},
            {"class_weights", o.class_weight_count > 0}},
           "needs `loss`");
  }
  refuse({{"class_weights", o.class_weights != nullptr && o.class_weight_count == 0}}, "needs `class_weight_count`");
  refuse({{"epochs", o.epochs != 1 && o.steps != 0}},
         "cannot be set with `steps`, which decides the length of the run");
  refuse({{"nesterov", o.nesterov && o.no_nesterov}}, "cannot be set with `no_nesterov`");
  refuse({{"shift_labels", o.shift_labels && o.no_shift_labels}}, "cannot be set with `no_shift_labels`");
}

}  // namespace

std::vector<std::string> c_api::list_of(const char* const* strings) {
  std::vector<std::string> list;
  for (; strings != nullptr && *strings != nullptr; ++strings) list.emplace_back(*strings);
  return list;
}

TrainOptions c_api::options_of(const gradloom_options* theirs, Purpose purpose) {
  const gradloom_options o = upgraded(theirs, gradloom_options_init);
  refuse_idle(o, purpose);
  return {.run = how_to_run(o),
          .objective = objective_of(o),
          .tuning = tuning_of(o),
          .optimizer = optimizer_of(o),
          .epochs = o.epochs,
          .steps = unless_zero(o.steps),
          .micro_batches = o.micro_batches,
          .shuffle = o.shuffle,
          .drop_last = o.drop_last,
          .checkpoints = {.folder = o.checkpoint != nullptr ? o.checkpoint : "",
                          .every = unless_zero(o.checkpoint_every),
                          .resume = o.resume},
          .validation = {.patience = unless_zero(o.patience), .keep_best = o.keep_best},
          .parallel = parallel_of(o)};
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
