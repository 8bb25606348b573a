#include "gradloom/trainer.h"

#include <chrono>
#include <cmath>
#include <cstring>

#include "base/exclusive.h"
#include "files/model_access.h"
#include "gradloom/files.h"
#include "network/evaluator.h"
#include "network/inference.h"
#include "options/stored.h"
#include "ranks/arrangement.h"
#include "ranks/rank.h"
#include "train/checkpoint.h"
#include "training/schedule.h"

namespace gradloom {
namespace {

Dataset all_inputs(const onnx::Model& model) {
  Arrays arrays;
  for (const onnx::Port& port : model.graph.inputs) arrays[port.name] = {};
  return arrays;
}

TrainOptions checked(TrainOptions options) {
  check_options(options);
  require(count_ranks(mesh_of(options.parallel)) == 1, "a trainer has one rank; use `train` for a parallel run");
  check_is_only_task("a trainer has one rank, so use `train`, with a layout of as many ranks");
  require(options.steps || !depends_on_length(options.optimizer),
          "the schedule '{}' needs the length of the run; set the options' `steps`", options.optimizer.schedule);
  require(options.tuning.new_head != 0,
          "a trainer has no data to count the classes of a new head in; give their number");
  return options;
}

// A batch is an argument of the call, so one that does not fit is the caller's mistake.
Feed feed_of(const Network& network, const Dataset& batch) {
  try {
    return network.feed(batch, false);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

}  // namespace

// The network for data of some names, with its programs. Other names may leave other inputs to their defaults.
template <class Runner>
class BoundRunner {
 public:
  template <class Make>
  Runner& get(const Network& base, const Objective& objective, const Dataset& data, const Make& make) {
    if (!runner_ || data.names() != names_) {
      runner_.reset();
      runner_ = make(network_.emplace(base.rebound(objective, data)));
      names_ = data.names();
    }
    return *runner_;
  }
  const Network& network() const { return network_.value(); }  // NOLINT(bugprone-unchecked-optional-access)

 private:
  onnx::Names names_;
  std::optional<Network> network_;
  std::unique_ptr<Runner> runner_;
};

class Trainer::State {
 public:
  State(const onnx::Model& model, TrainOptions given, const onnx::Precedent& precedent = {})
      : file(model),
        options(checked(std::move(given))),
        identity(identify(model)),
        workspace(options.run),
        network(model, options.objective, options.tuning, all_inputs(model), options.run, workspace,
                {.takes_arrays_whole = true, .precedent = precedent}) {
    identity.merge(identify(options, options.steps.value_or(0)));
    Stepper::add_state(network, options, workspace);
  }

  static Exclusive<State> use(const Trainer& trainer) {
    require(trainer.state_ != nullptr, "the trainer has been moved from");
    return {*trainer.state_, trainer.state_->is_busy, "trainer"};
  }

  int64_t steps() { return *workspace.read(kStep).data<int64_t>(); }

  // An index that is out of range shows only in the forward pass, when earlier layers have moved their statistics on.
  StepResult step_or_restore(Stepper& runner, const LoadedBatch& loaded) {
    Arrays before;
    for (const Weight& weight : network.weights()) {
      if (weight.kind == Weight::Kind::kStatistic) before[weight.name] = workspace.read(weight.key()).clone();
    }
    try {
      return runner.step(loaded);
    } catch (...) {
      for (const auto& [name, value] : before)
        overwrite({{name, workspace.change(Weight{{name}}.key())}}, {{name, value}});
      throw;
    }
  }

  // A state that follows the choices of an earlier release's checkpoint. Null if this one will do.
  std::unique_ptr<State> for_choices(const Checkpoint& checkpoint, const std::string& path) {
    const Choices choices = choices_of(checkpoint);
    if (!choices.precedent || network.follows_precedent()) return nullptr;
    check(steps() == 0 && replaced.empty(),
          "{}: it is from an earlier release, which chose what trains by other rules; load it into a new trainer",
          path);
    TrainOptions saved = choices.applied_to(options);
    // The weights that it holds answer whatever this trainer was asked.
    const Tuning tuning = restore_options(checkpoint.identity).tuning;
    saved.tuning.freeze = tuning.freeze;
    saved.tuning.unfreeze = tuning.unfreeze;
    auto renewed = std::make_unique<State>(file, saved, choices.precedent);
    with_context(path, [&] { check_follows(renewed->network, choices.precedent); });
    return renewed;
  }

  void load(const Checkpoint& checkpoint, const std::string& path) {
    with_context(path, [&] {
      check_same(without_loop(checkpoint.identity), without_loop(identity), "",
                 "Give the trainer that model and those options");
      for (const StateKey& key : replaced) {
        check(checkpoint.state.contains(key),
              "it needs the file's own '{}', which has been set since; use a new trainer", key.parameter);
      }
      restore_state(checkpoint, workspace.state());
      follow_kernel_choices(checkpoint, workspace);
    });
    // What an optimizer had not yet made when the checkpoint was taken starts as zeros.
    for (auto& [key, tensor] : workspace.state()) {
      const bool is_weight = key.kind == StateKey::Kind::kWeight;
      if (is_weight && checkpoint.state.contains(key)) replaced.insert(key);
      if (!is_weight && !checkpoint.state.contains(key)) std::memset(tensor.data(), 0, tensor.bytes());
    }
  }

  // Those that are in the state: not the constants that are folded into the programs.
  Arrays weights(const gradloom::State& state) const {
    Arrays shared;
    for (const Weight& weight : network.weights()) {
      if (weight.is_state()) shared[weight.name] = state.at(weight.key());
    }
    return shared;
  }

  const onnx::Model file;  // whose weights change in place
  const TrainOptions options;
  Identity identity;
  Workspace workspace;
  const Network network;
  BoundRunner<Stepper> stepper;
  BoundRunner<Evaluator> evaluator;
  BoundRunner<Inference> predictor;
  std::set<StateKey> replaced;  // the weights that have been set
  std::atomic<bool> is_busy = false;
};

Trainer::Trainer(Model model, TrainOptions options)
    : state_(std::make_unique<State>(ModelAccess::of(model), std::move(options))) {}
Trainer::Trainer(Trainer&& other) noexcept = default;
Trainer& Trainer::operator=(Trainer&& other) noexcept = default;
Trainer::~Trainer() = default;

std::vector<std::string> Trainer::names() const { return onnx::names_of(State::use(*this)->network.ports()); }

Progress Trainer::step(const Arrays& batch) {
  const auto start = std::chrono::steady_clock::now();
  const auto own = State::use(*this);
  const TrainOptions& options = own->options;
  const int64_t length = options.steps.value_or(0);
  require(own->steps() < length || !depends_on_length(options.optimizer), "the schedule has ended, after {} steps",
          length);
  const Dataset data = batch;
  Stepper& stepper = own->stepper.get(own->network, options.objective, data, [&](const Network& network) {
    return std::make_unique<Stepper>(network, options, std::max<int64_t>(length, 1), own->workspace);
  });
  const Network& network = own->stepper.network();
  const Feed feed = feed_of(network, data);
  const LoadedBatch loaded = feed.whole();
  stepper.fit(loaded);
  stepper.prepare(loaded);
  network.check_targets(feed);
  const auto [loss, rate, loss_scale, skipped] = own->step_or_restore(stepper, loaded);
  check(std::isfinite(loss) || skipped,
        "the loss is {} at step {}; if the data is finite, lower the learning rate or clip the gradients", loss,
        own->steps());
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return {own->steps(), length, 0, loaded.samples, loss, rate, time.count(), loss_scale, skipped};
}

std::int64_t Trainer::steps() const { return State::use(*this)->steps(); }

Metrics Trainer::evaluate(const Dataset& data) {
  const auto own = State::use(*this);
  const auto make = [&](const Network& network) { return std::make_unique<Evaluator>(network, data, own->workspace); };
  Evaluator& evaluator = own->evaluator.get(own->network, own->options.objective, data, make);
  evaluator.take(data);
  return evaluator.run();
}

Arrays Trainer::predict(const Dataset& data) {
  const auto own = State::use(*this);
  const auto make = [&](const Network& network) {
    return std::make_unique<Inference>(network, Forms::inference(), own->options.run, own->workspace);
  };
  return own->predictor.get(own->network, {}, data, make).run(data);
}

Arrays Trainer::weights() const {
  const auto own = State::use(*this);
  return cloned(own->weights(own->workspace.read_state()));
}

void Trainer::set_weights(const Arrays& weights) {
  const auto own = State::use(*this);
  gradloom::State& state = own->workspace.state();
  overwrite(own->weights(state), weights);
  for (const auto& [name, value] : weights) {
    const Weight weight = {{name}};
    own->replaced.insert(weight.key());
    const Tensor& now = state.at(weight.key());
    if (state.contains(weight.average_key())) std::copy_n(now.data(), now.bytes(), state[weight.average_key()].data());
  }
}

void Trainer::save_checkpoint(const std::string& path) const {
  const auto own = State::use(*this);
  Files files;
  for (const std::string& input : onnx::files_of(own->file)) files.reads(input);
  files.reads(own->options.objective).writes("the checkpoint", path).check();
  Checkpoint checkpoint =
      take_checkpoint(own->network, own->workspace, own->identity, own->options.tuning.lora.adapter);
  for (const StateKey& key : own->replaced) checkpoint.state[key] = own->workspace.read(key);
  write_checkpoint(path, checkpoint);
}

void Trainer::load_checkpoint(const std::string& path) {
  const Checkpoint checkpoint = read_checkpoint(path);
  std::unique_ptr<State> renewed;
  {
    const auto own = State::use(*this);
    renewed = own->for_choices(checkpoint, path);
    (renewed ? *renewed : *own).load(checkpoint, path);
  }
  if (renewed) state_ = std::move(renewed);
}

Model Trainer::model() const { return ModelAccess::make(State::use(*this)->network.trained_model(/*is_copy=*/true)); }

}  // namespace gradloom
