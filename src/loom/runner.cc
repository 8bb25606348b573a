#include "loom/runner.h"

#include <chrono>
#include <cmath>
#include <cstring>
#include <numeric>
#include <ranges>

#include "backends/cpu/kernels/parallel.h"
#include "base/os/system.h"
#include "preprocess/batches.h"

namespace gradloom::loom {
namespace {

// As training/state.h names the state.
constexpr std::string_view kWeight = "weight/", kAverage = "average/";
constexpr const char* kStepSlot = "step";
constexpr const char* kEvaluationsSlot = "evaluations";
constexpr const char* kOverflowsSlot = "loss_scale/overflows";

constexpr int kMostThreads = 1024;

int checked_threads(int threads) {
  require(threads >= 0 && threads <= kMostThreads,
          "there are {} threads; expected at most {}, or 0 for one on each core", threads, kMostThreads);
  return threads > 0 ? threads : os::available_cores();
}

Machine plan_for(int threads, const Description& description, const data::StoredArrays& arrays) {
  const cpu::ThreadScope scope(threads);
  return {description, arrays};
}

std::optional<data::ImageRecipe> image_in(const Description& description) {
  return description.recipe.empty() ? std::nullopt : data::recipe_in({{data::kRecipeKey, description.recipe}}).image;
}

int64_t* counter_in(Arrays& state, const char* name) {
  // By a walk, since making a key would allocate.
  const auto slot = std::ranges::find_if(state, [&](const auto& entry) { return entry.first == name; });
  const bool is_counter = slot != state.end() && slot->second.dtype() == DType::kI64 && slot->second.size() == 1;
  return is_counter ? slot->second.data<int64_t>() : nullptr;
}

double number_in(const Tensor& scalar) {
  double value = 0;
  convert_elements(scalar.dtype(), scalar.data(), DType::kF64, &value, 1);
  return value;
}

std::string sizes_of(const Entry& entry) {
  return join(entry.routines | std::views::transform(&Routine::samples), ",");
}

// The largest that has no more samples than that.
const Routine* routine_within(const Entry& entry, int64_t samples) {
  const Routine* found = nullptr;
  for (const Routine& routine : entry.routines) {
    if (routine.samples <= samples && (found == nullptr || routine.samples > found->samples)) found = &routine;
  }
  return found;
}

bool is_finite(const ArrayView& array) {
  std::array<double, 1024> block;
  for (int64_t done = 0, count = 0; done < array.size(); done += count) {
    count = std::min<int64_t>(array.size() - done, block.size());
    array.read(done, count, DType::kF64, block.data());
    if (!std::all_of(block.begin(), block.begin() + count, [](double value) { return std::isfinite(value); }))
      return false;
  }
  return true;
}

}  // namespace

Shape shape_for(const Port& port, int64_t samples) {
  return chain(sublist(port.type.shape, 0, port.sample_axis), Shape{samples},
               sublist(port.type.shape, port.sample_axis));
}

Runner::Runner(const data::OpenSafetensors& file, int threads)
    : description_(description_in(file.metadata)),
      threads_(checked_threads(threads)),
      machine_(plan_for(threads_, description_, file.arrays)),
      training_(description_.training, machine_.batch_of(description_.training), image_in(description_)),
      evaluation_(description_.evaluation, machine_.batch_of(description_.evaluation), image_in(description_)),
      prediction_(description_.prediction, machine_.batch_of(description_.prediction), image_in(description_)),
      step_(counter_in(machine_.state(), kStepSlot)) {
  check(step_ != nullptr && *step_ >= 0 && !description_.training.routines.empty(), "it has no training step");
  check_results();
  for (const auto& [name, array] : file.arrays) {
    if (name.starts_with(kAdapterPrefix)) adapter_[name] = array.in_memory();
  }
  for (const Slot& slot : description_.slots) {
    const Tensor& tensor = machine_.state().at(slot.name);
    if (slot.is_saved && slot.name.starts_with(kWeight)) weights_.push_back({slot.name.substr(kWeight.size()), tensor});
    if (slot.is_statistic) statistics_.emplace_back(tensor, tensor.clone());
  }
  for (const Entry* entry : {&description_.training, &description_.evaluation, &description_.prediction}) {
    for (const Routine& routine : entry->routines)
      samples_.resize(std::max<int64_t>(std::ssize(samples_), routine.samples));
  }
}

void Runner::check_results() const {
  const auto result = [&](const Call& call, int64_t index) {
    const std::vector<Tensor>& results = machine_.results_of(call);
    check(index >= 0 && index < std::ssize(results), "program {} has no result {}", call.program, index);
    return type_of(results[index]);
  };
  const auto check_scalar = [&](const Call& call, int64_t index) {
    check(result(call, index).size() == 1, "result {} of program {} is no number", index, call.program);
  };
  for (const Routine& routine : description_.training.routines) {
    const int64_t count = machine_.results_of(routine.calls.back()).size() > 2 ? 4 : 2;
    for (const int64_t index : iota(0, count)) check_scalar(routine.calls.back(), index);
  }
  for (const Routine& routine : description_.evaluation.routines) {
    for (const Call& call : routine.calls) {
      for (const Terms& terms : machine_.results_of(call).empty() ? std::vector<Terms>() : description_.losses) {
        for (const int64_t index : {terms.total, terms.count}) check_scalar(call, index);
        for (int64_t i = 0; terms.correct >= 0 && i < 2; ++i) check_scalar(call, terms.correct + i);
      }
    }
  }
  for (const Routine& routine : description_.prediction.routines) {
    for (const auto& [port, index] : description_.outputs) {
      check(port.has_samples() && port.sample_axis <= port.type.rank() &&
                result(routine.calls.back(), index) == port.type_for(routine.samples),
            "the output '{}' is not what its program gives", port.name);
    }
  }
}

void Runner::poll() {
  if (is_cancelled.exchange(false)) throw Cancelled("it was cancelled");
}

const Routine& Runner::routine_for_step(int64_t samples) const {
  const Routine* routine = routine_within(description_.training, samples);
  if (routine != nullptr && routine->samples == samples) return *routine;
  throw UsageError(
      strf("a batch has {0} samples, but the step was compiled for {1}; compile it with --batch-size {1},{0}, or if "
           "this is an epoch's last batch, leave that out with --drop-last",
           samples, sizes_of(description_.training)));
}

Progress Runner::run_step(const Routine& routine) {
  require(!description_.schedule_ends || steps() < description_.steps, "the schedule has ended, after {} steps",
          steps());
  const cpu::ThreadScope threads(threads_);
  for (auto& [now, before] : statistics_) std::copy_n(now.data(), now.bytes(), before.data());
  try {
    for (const Call& call : routine.calls) machine_.run(description_.training, call);
  } catch (const Error&) {
    for (auto& [now, before] : statistics_) std::copy_n(before.data(), now.bytes(), now.data());
    for (const Slot& slot : description_.slots) {
      if (slot.is_of_batch) std::memset(machine_.state().at(slot.name).data(), 0, slot.type.bytes());
    }
    throw;
  }
  const std::vector<Tensor>& results = machine_.results_of(routine.calls.back());
  Progress progress = {steps(), description_.steps, 0, routine.samples, number_in(results[0]), number_in(results[1])};
  if (results.size() > 2) progress.loss_scale = number_in(results[2]);
  progress.skipped = results.size() > 2 && number_in(results[3]) != 0;
  const int64_t* overflows = progress.skipped ? counter_in(machine_.state(), kOverflowsSlot) : nullptr;
  check(overflows == nullptr || *overflows < description_.most_overflows,
        "{} steps in a row have overflowed; look for infinity in the data, or compile with a lower --lr or with "
        "--precision bf16",
        description_.most_overflows);
  check(std::isfinite(progress.loss) || progress.skipped,
        "the loss is {} at step {}; load a checkpoint, and if the data is finite, compile with a lower --lr or with "
        "--clip-norm",
        progress.loss, steps());
  return progress;
}

Progress Runner::step(ArrayViews batch) {
  const auto start = std::chrono::steady_clock::now();
  poll();
  const Routine& routine = routine_for_step(training_.take(batch));
  std::iota(samples_.begin(), samples_.end(), 0);
  training_.load(std::span(samples_).first(routine.samples));
  Progress progress = run_step(routine);
  progress.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return progress;
}

Runner::Loop Runner::default_loop() const {
  return {description_.steps, description_.training.routines[0].samples, description_.shuffles,
          description_.drops_last};
}

void Runner::train(ArrayViews data, const Loop& loop, const std::function<void(const Progress&)>& on_step) {
  require(!description_.schedule_ends || loop.last_step <= description_.steps,
          "the schedule ends after {} steps; compile the step with --steps {}", description_.steps, loop.last_step);
  data::BatchOrder order({training_.take(data), loop.batch_size, loop.shuffles, loop.drops_last, description_.seed});
  // What will be refused is refused before any work.
  for (int64_t step = steps(); step < loop.last_step && step - steps() < order.batches_per_epoch(); ++step)
    routine_for_step(order.batch_size(step));
  auto start = std::chrono::steady_clock::now();
  for (int64_t step = steps(); step < loop.last_step; ++step) {
    poll();
    training_.load(order.samples(step));
    Progress progress = run_step(routine_for_step(order.batch_size(step)));
    const auto before = std::exchange(start, std::chrono::steady_clock::now());
    progress.seconds = std::chrono::duration<double>(start - before).count();
    progress.steps = loop.last_step;
    progress.steps_per_epoch = order.batches_per_epoch();
    on_step(progress);
  }
}

template <class Visit>
void Runner::for_each_batch(const Entry& entry, Feeder& feeder, int64_t samples, const Visit& visit) {
  const cpu::ThreadScope threads(threads_);
  for (int64_t first = 0; first < samples;) {
    poll();
    const Routine* routine = routine_within(entry, samples - first);
    if (routine == nullptr)
      throw UsageError(strf("{} samples cannot be cut into batches of {}", samples, sizes_of(entry)));
    std::iota(samples_.begin(), samples_.end(), first);
    feeder.load(std::span(samples_).first(routine->samples));
    visit(*routine, first);
    first += routine->samples;
  }
}

Metrics Runner::evaluate(ArrayViews data) {
  const Entry& entry = description_.evaluation;
  check(!entry.routines.empty(), "this step cannot evaluate: {}", entry.refusal);
  const std::vector<Terms>& losses = description_.losses;
  std::vector<std::array<double, 4>> sums(losses.size());
  int64_t* draw = counter_in(machine_.state(), kEvaluationsSlot);
  for_each_batch(entry, evaluation_, evaluation_.take(data), [&](const Routine& routine, int64_t /*first*/) {
    for (const Call& call : routine.calls) {
      const std::vector<Tensor>& results = machine_.run(entry, call);
      for (size_t i = 0; i < losses.size() && !results.empty(); ++i) {
        const std::array indices = {losses[i].total, losses[i].count, losses[i].correct, losses[i].correct + 1};
        for (int term = 0; term < (losses[i].correct < 0 ? 2 : 4); ++term)
          sums[i][term] += number_in(results[indices[term]]);
      }
    }
    if (draw != nullptr) ++*draw;
  });
  Metrics metrics;
  const auto mean = [](double total, double count) { return count == 0 ? total : total / count; };
  for (size_t i = 0; i < losses.size(); ++i) {
    metrics.loss += losses[i].weight * mean(sums[i][0], sums[i][1]);
    if (losses[i].correct >= 0 && !metrics.accuracy) metrics.accuracy = mean(sums[i][2], sums[i][3]);
  }
  check(std::isfinite(metrics.loss), "the loss is {}; look for infinity, or very large numbers, in the data",
        metrics.loss);
  return metrics;
}

int64_t Runner::count_predictions(ArrayViews inputs) {
  check(!description_.prediction.routines.empty(), "this step cannot predict: {}", description_.prediction.refusal);
  return prediction_.take(inputs);
}

void Runner::predict(ArrayViews inputs, ArrayViews outputs) {
  const int64_t samples = count_predictions(inputs);
  const auto name_of = [](const Output& output) -> const std::string& { return output.port.name; };
  const auto output_for = [&](const ArrayView& array) {
    return std::ranges::find(description_.outputs, array.name, name_of);
  };
  for (const ArrayView& array : outputs) {
    const auto output = output_for(array);
    require(output != description_.outputs.end(), "there is no output '{}'; there are {}", array.name,
            join(description_.outputs | std::views::transform(name_of)));
    const Shape shape = shape_for(output->port, samples);
    require(std::ranges::equal(array.shape, shape), "the output '{}' needs an array of the shape {}", array.name,
            to_string(shape));
  }
  for_each_batch(description_.prediction, prediction_, samples, [&](const Routine& routine, int64_t first) {
    const std::vector<Tensor>& results = machine_.run(description_.prediction, routine.calls.back());
    for (const ArrayView& array : outputs)
      store_samples(output_for(array)->port, results[output_for(array)->result], first, array);
  });
}

void Runner::set_weights(ArrayViews values) {
  for (const ArrayView& value : values) {
    const auto weight = std::ranges::find(weights_, value.name, &Weight::name);
    require(weight != weights_.end(), "there is no weight '{}' that training changes", value.name);
    require(std::ranges::equal(value.shape, weight->tensor.shape()),
            "the weight '{}' is {}, but its new value has the shape [{}]", value.name, type_of(weight->tensor),
            join(value.shape, ","));
    require(is_finite(value), "the new value of '{}' is not finite", value.name);
  }
  for (const ArrayView& value : values) {
    for (const std::string_view prefix : {kAverage, kWeight}) {
      const auto slot = machine_.state().find(strf("{}{}", prefix, value.name));
      if (slot == machine_.state().end() || slot->second.size() != value.size()) continue;
      value.read(0, value.size(), slot->second.dtype(), slot->second.data());
    }
  }
}

void Runner::save_checkpoint(const std::string& path) {
  for (Weight& weight : weights_) {
    check(is_finite({"", weight.tensor.dtype(), weight.tensor.shape(), weight.tensor.data()}),
          "'{}' is not finite after step {}, so no checkpoint is written", weight.name, steps());
  }
  data::Safetensors content = {adapter_, description_.identity};
  for (const Slot& slot : description_.slots) {
    if (slot.is_saved) content.arrays[slot.name] = machine_.state().at(slot.name);
  }
  data::write_sealed(path, data::kCheckpointFile, std::move(content));
}

void Runner::load_checkpoint(const std::string& path) {
  const data::OpenSafetensors file = data::open_sealed(path, data::kCheckpointFile);
  for (const auto& [key, value] : description_.identity) {
    const auto saved = file.metadata.find(key);
    check(key.starts_with("metadata/") || (saved != file.metadata.end() && saved->second == value),
          "{}: it is from another model or other options, since its '{}' differs", path, key);
  }
  for (const Slot& slot : description_.slots) {
    const auto saved = file.arrays.find(slot.name);
    // What a run had not yet made when its checkpoint was taken starts as zeros.
    const bool may_lack = !slot.is_saved || (!slot.name.starts_with(kWeight) && slot.name != kStepSlot);
    check(saved == file.arrays.end() ? may_lack : slot.is_saved && saved->second.type() == slot.type,
          "{}: its '{}' does not fit this step", path, slot.name);
  }
  check(!file.arrays.contains(kStepSlot) || file.arrays.at(kStepSlot).integer_at(0) >= 0,
        "{}: it holds no count of steps", path);
  for (const Slot& slot : description_.slots) {
    if (!slot.is_saved) continue;
    Tensor& tensor = machine_.state().at(slot.name);
    std::memset(tensor.data(), 0, tensor.bytes());
    if (file.arrays.contains(slot.name))
      file.arrays.at(slot.name).read(0, tensor.size(), tensor.dtype(), tensor.data());
  }
}

}  // namespace gradloom::loom
