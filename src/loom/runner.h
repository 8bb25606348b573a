// Trains, evaluates and predicts with a saved step.
#pragma once

#include <atomic>

#include "gradloom/train.h"
#include "loom/feeder.h"
#include "loom/machine.h"

namespace gradloom::loom {

class Runner {
 public:
  // With 0 threads it takes one for each core.
  Runner(const data::OpenSafetensors& file, int threads);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() = default;

  const Description& description() const { return description_; }
  const Machine& machine() const { return machine_; }
  int64_t steps() const { return *step_; }

  // One update from exactly these samples. One that fails on its data changes nothing.
  Progress step(ArrayViews batch);

  struct Loop {
    int64_t last_step;
    int64_t batch_size;
    bool shuffles;
    bool drops_last;
  };
  // As it was compiled.
  Loop default_loop() const;
  // Takes the samples in the order in which `gradloom train` would.
  void train(ArrayViews data, const Loop& loop, const std::function<void(const Progress&)>& on_step);

  // These take any number of samples.
  Metrics evaluate(ArrayViews data);
  int64_t count_predictions(ArrayViews inputs);
  // Fills those of the outputs that it is given.
  void predict(ArrayViews inputs, ArrayViews outputs);

  // Those that can change, by the model's names for them. They share the state's memory.
  struct Weight {
    std::string name;
    Tensor tensor;
  };
  const std::vector<Weight>& weights() const { return weights_; }
  // Changes all of them or none.
  void set_weights(ArrayViews values);

  void save_checkpoint(const std::string& path);
  void load_checkpoint(const std::string& path);

  // Any thread may set it. It ends the call in hand, or else the next, before another batch, with Cancelled.
  std::atomic<bool> is_cancelled = false;

 private:
  void check_results() const;
  void poll();
  const Routine& routine_for_step(int64_t samples) const;
  Progress run_step(const Routine& routine);
  // Cuts the samples into batches of the sizes that there are, and loads each in turn.
  template <class Visit>
  void for_each_batch(const Entry& entry, Feeder& feeder, int64_t samples, const Visit& visit);

  Description description_;
  int threads_;
  Machine machine_;
  Feeder training_, evaluation_, prediction_;
  Arrays adapter_;
  std::vector<Weight> weights_;
  std::vector<std::pair<Tensor, Tensor>> statistics_;  // each with room for its value before a step
  const int64_t* step_ = nullptr;
  Ints samples_;
};

// The shape of an output for so many samples.
Shape shape_for(const Port& port, int64_t samples);

}  // namespace gradloom::loom
