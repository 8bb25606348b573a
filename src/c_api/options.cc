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
                   .lora = {o.lora, unless_nan(o.lora_alpha), list_of(o.lora_targets)}};
  if (o.batch_norm != nullptr) tuning.batch_norm = parse_layer_mode(o.batch_norm);
  if (o.dropout != nullptr) tuning.dropout = parse_layer_mode(o.dropout);
  return tuning;
}

Optimizer optimizer_of(const gradloom_options& o) {
  Optimizer optimizer = {.learning_rate = o.lr,
                         .warmup = o.warmup,
                         .momentum = unless_nan(o.momentum),
                         .nesterov = o.nesterov ? std::optional(true) : std::nullopt,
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

}  // namespace

std::vector<std::string> c_api::list_of(const char* const* strings) {
  std::vector<std::string> list;
  for (; strings != nullptr && *strings != nullptr; ++strings) list.emplace_back(*strings);
  return list;
}

TrainOptions c_api::options_of(const gradloom_options* theirs) {
  const gradloom_options o = upgraded(theirs, gradloom_options_init);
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
