#include <cmath>

#include "handles.h"

using namespace gradloom;
using namespace gradloom::c_api;

struct gradloom_trainer {  // NOLINT(readability-identifier-naming)
  Trainer trainer;
};

namespace {

gradloom_progress progress_of(const Progress& p) {
  return {p.step, p.steps, p.samples, p.loss, p.learning_rate, p.seconds, p.loss_scale.value_or(NAN), p.skipped};
}

gradloom_metrics metrics_of(const Metrics& m) {
  return {m.loss, m.accuracy.value_or(NAN), m.top_k_accuracy.value_or(NAN), m.perplexity.value_or(NAN),
          m.mean_iou.value_or(NAN)};
}

Dataset data_of(const gradloom_dataset* data) { return data != nullptr ? data->data : Dataset(); }

Observer observer_of(const gradloom_options& options) {
  return {
      .on_step =
          [=](const Progress& progress) {
            const gradloom_progress theirs = progress_of(progress);
            if (options.on_step != nullptr) options.on_step(options.context, &theirs);
          },
      .on_validation =
          [=](const Progress& progress, const Metrics& metrics) {
            const gradloom_progress when = progress_of(progress);
            const gradloom_metrics what = metrics_of(metrics);
            if (options.on_validation != nullptr) options.on_validation(options.context, &when, &what);
          },
  };
}

}  // namespace

gradloom_error* gradloom_train(gradloom_model* model, const gradloom_dataset* data, const gradloom_dataset* validation,
                               const gradloom_options* options) {
  return guarded([&] {
    TrainOptions ours = request_of(&given(options, "options"), kTrainCall).options;
    Observer observer = observer_of(*options);
    observer.should_stop = std::exchange(ours.run.is_cancelled, nullptr);
    const TrainResult result =
        train(given(model, "model").model, given(data, "data").data, data_of(validation), ours, observer);
    model->outputs = model->model.outputs();  // a new head changes them
    if (!result.failures.empty()) throw Error("the model has its trained weights, but " + result.failures.front());
    if (result.ending == TrainResult::Ending::kInterrupted)
      throw Cancelled("training was cancelled after step " + std::to_string(result.steps));
  });
}

gradloom_error* gradloom_plan(const gradloom_model* model, const gradloom_dataset* data,
                              const gradloom_dataset* validation, const gradloom_options* options,
                              gradloom_arrays** result) {
  return produce(result, [&] {
    const std::string json = to_json(
        plan(given(model, "model").model, data_of(data), data_of(validation), request_of(options, kTrainCall).options));
    Tensor bytes(DType::kU8, {std::ssize(json)});
    std::memcpy(bytes.data(), json.data(), json.size());
    return Arrays{{"json", bytes}};
  });
}

gradloom_error* gradloom_predict(const gradloom_model* model, const gradloom_dataset* data,
                                 const gradloom_options* options, gradloom_arrays** outputs) {
  return produce(outputs, [&] {
    return predict(given(model, "model").model, given(data, "data").data,
                   request_of(options, kPredictCall).options.run);
  });
}

gradloom_error* gradloom_trainer_new(const gradloom_model* model, const gradloom_options* options,
                                     gradloom_trainer** trainer) {
  return produce(trainer, [&] {
    return Trainer(given(model, "model").model.clone(), request_of(&given(options, "options"), kTrainerCall).options);
  });
}

void gradloom_trainer_free(gradloom_trainer* trainer) { delete trainer; }

gradloom_error* gradloom_trainer_step(gradloom_trainer* trainer, const gradloom_arrays* batch,
                                      gradloom_progress* progress) {
  return guarded([&] {
    const Progress done = given(trainer, "trainer").trainer.step(given(batch, "batch").arrays);
    if (progress != nullptr) *progress = progress_of(done);
  });
}

gradloom_error* gradloom_trainer_evaluate(gradloom_trainer* trainer, const gradloom_dataset* data,
                                          gradloom_metrics* metrics) {
  return guarded([&] {
    gradloom_metrics& place = given(metrics, "metrics");
    place = metrics_of(given(trainer, "trainer").trainer.evaluate(given(data, "data").data));
  });
}

gradloom_error* gradloom_trainer_predict(gradloom_trainer* trainer, const gradloom_dataset* data,
                                         gradloom_arrays** outputs) {
  return produce(outputs, [&] { return given(trainer, "trainer").trainer.predict(given(data, "data").data); });
}

gradloom_error* gradloom_trainer_weights(const gradloom_trainer* trainer, gradloom_arrays** weights) {
  return produce(weights, [&] { return given(trainer, "trainer").trainer.weights(); });
}

gradloom_error* gradloom_trainer_set_weights(gradloom_trainer* trainer, const gradloom_arrays* weights) {
  return guarded([&] { given(trainer, "trainer").trainer.set_weights(given(weights, "weights").arrays); });
}

gradloom_error* gradloom_trainer_save_checkpoint(const gradloom_trainer* trainer, const char* path) {
  return guarded([&] { given(trainer, "trainer").trainer.save_checkpoint(text(path, "path")); });
}

gradloom_error* gradloom_trainer_load_checkpoint(gradloom_trainer* trainer, const char* path) {
  return guarded([&] { given(trainer, "trainer").trainer.load_checkpoint(text(path, "path")); });
}

gradloom_error* gradloom_trainer_model(const gradloom_trainer* trainer, gradloom_model** model) {
  return produce(model, [&] { return given(trainer, "trainer").trainer.model(); });
}
