#pragma once

#include "gradloom/train.h"

namespace gradloom {

/// Trains a model a batch at a time, for callers with a loop of their own. `train` is the whole loop.
///
/// It compiles when it first meets a shape of batch. A call that is refused for its names, shapes, types or labels
/// changes nothing. It serves one thread at a time, and refuses a second.
class GRADLOOM_API Trainer {
 public:
  /// `options.steps` is the length of the schedule, and is needed unless that is constant. The options for the loop
  /// (epochs, order, validation, checkpoints and the trace) do not apply. A memory budget chooses its micro-batches for
  /// the first batch.
  Trainer(Model model, TrainOptions options);
  Trainer(Trainer&& other) noexcept;
  Trainer& operator=(Trainer&& other) noexcept;
  ~Trainer();

  /// Of a batch's arrays: the inputs that the loss needs, in the model's order, and then the targets.
  std::vector<std::string> names() const;
  /// One update. The arrays are read in place if they have the model's types. Without loss scaling, a loss that is not
  /// finite is an error, after which the weights are unspecified.
  Progress step(const Arrays& batch);
  /// The steps that are done, those of a loaded checkpoint included.
  std::int64_t steps() const;

  /// These two have BatchNormalization and Dropout in inference form, and use averaged weights if there are any.
  Metrics evaluate(const Dataset& data);
  Arrays predict(const Dataset& data);

  /// Copies of the parameters, under the names that `plan` lists, and of the running statistics.
  Arrays weights() const;
  /// Any of those. Values are converted to each one's type, and replace its average too.
  void set_weights(const Arrays& weights);

  /// One file, written whole or not at all, that lets a trainer of the same model and options go on to the same bits.
  void save_checkpoint(const std::string& path) const;
  void load_checkpoint(const std::string& path);

  /// A copy of the model, with the weights as they are now.
  Model model() const;
  void save(const std::string& path) const { model().save(path); }

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace gradloom
