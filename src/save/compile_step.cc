// Asks for a step, an evaluation and a prediction at each batch size, and saves what that would have run.
#include "dataset/dataset_access.h"
#include "files/model_access.h"
#include "gradloom/gradloom.h"
#include "inspect/assumed_data.h"
#include "loom/runner.h"
#include "network/evaluator.h"
#include "network/inference.h"
#include "onnx/edit/default_inputs.h"
#include "save/step_writer.h"
#include "train/identity.h"
#include "training/loss_scale.h"
#include "training/schedule.h"

namespace gradloom {
namespace {

void check_can_be_saved(const TrainOptions& options, const Dataset& data) {
  require(options.run.device == "cpu", "a saved step runs on a CPU; leave out --device");
  require(count_ranks(mesh_of(options.parallel)) == 1, "a saved step has one rank; leave out --parallel");
  require(!options.validation.keep_best && !options.validation.patience && !options.find_nan,
          "a saved step leaves validation to its caller; leave out --keep-best, --patience and --find-nan");
  require(!data.empty() || options.steps || !depends_on_length(options.optimizer),
          "the schedule '{}' needs the length of the run; give --steps", options.optimizer.schedule);
  check(DatasetAccess::content_of(data).texts == nullptr,
        "a step on text cannot be saved, since its batches are cut by their contents; give arrays of token ids, or "
        "--tokens");
}

Ints without_repeats(const Ints& sizes) {
  Ints distinct;
  for (const int64_t size : sizes) {
    if (!contains(distinct, size)) distinct.push_back(size);
  }
  return distinct;
}

LoadedBatch batch_of(const Feed& feed, int64_t samples) {
  Ints numbers = iota(0, samples);
  for (int64_t& number : numbers) number %= feed.samples();
  LoadedBatch room = feed.make_room(samples);
  feed.load(numbers, room);
  return room;
}

// The inputs of the file that the network has given their defaults.
onnx::Names fixed_inputs(const Network& network) {
  const onnx::GraphDef& graph = network.restored().graph;
  onnx::Names names = onnx::names_of(graph.inputs);
  for (const auto& [name, initializer] : graph.initializers) names.push_back(name);
  std::erase_if(names, [&](const std::string& name) {
    return !onnx::takes(graph, name) || onnx::has(onnx::names_of(network.model().graph.inputs), name);
  });
  return names;
}

// Much is decided by what the data holds, so without any, the declared shapes must leave nothing to decide.
Dataset declared_data(const Network& network) {
  const auto require_that = [](bool holds, const std::string& doubt) {
    require(holds, "give --data with a few samples like the device's, since {}", doubt);
  };
  for (const onnx::Port& port : network.restored().graph.inputs) {
    require_that(onnx::has(onnx::names_of(network.model().graph.inputs), port.name),
                 strf("the input '{}' may be left out", port.name));
    require_that(port.shape && !port.shape->empty() && !contains(sublist(*port.shape, 1), kDynamic),
                 strf("the shape of '{}' is open", port.name));
  }
  require_that(!network.moves_samples(), "the model's samples are not on the first axis");
  Arrays arrays = assume_data(network);
  const bool takes_integers =
      std::ranges::any_of(network.ports(), [](const onnx::Port& port) { return port.dtype && !is_float(*port.dtype); });
  for (const Loss& loss : network.losses()) {
    if (!needs_target(loss) || !arrays.contains(loss.target)) continue;
    Tensor& target = arrays[loss.target] = zeros(type_of(arrays[loss.target]));
    const bool has_positions = target.shape().size() > (is_float(target.dtype()) ? 2 : 1);
    require_that(
        !has_positions || (is_float(target.dtype()) && !takes_integers),
        "the target has positions, and the data shows their classes' axis, their padding and whether they are shifted");
  }
  return arrays;
}

// A target may come as any type, so that of the data at hand must not limit it.
Feed with_wide_targets(const Network& network, Feed feed) {
  for (size_t i = 0; i < network.ports().size(); ++i) {
    const auto loss = std::ranges::find(network.losses(), network.ports()[i].name, &Loss::target);
    const DType dtype = feed.array(i).dtype();
    if (network.ports()[i].dtype || loss == network.losses().end() || dtype == DType::kF32) continue;
    const bool is_label = has_classes(*loss) && loss->kind != "bce" && !is_float(dtype);
    feed.choose_type(i, is_label ? DType::kI64 : is_half(dtype) ? DType::kF32 : DType::kF64);
  }
  return feed;
}

std::vector<loom::Port> ports_of(const Network& network, const Feed& feed, bool skips_overflows) {
  const LoadedBatch one = feed.make_room(1);
  std::vector<loom::Port> ports;
  for (size_t i = 0; i < network.ports().size(); ++i) {
    const std::string& name = network.ports()[i].name;
    check(!network.renumbers(name), "the model has labels of its own for '{}', which a saved step cannot look up",
          name);
    const Type& type = one.batch.types[i];
    const auto [most, ignored, is_label] = network.range_of(name);
    const bool allows_nan =
        network.losses().empty() || skips_overflows || !is_float(type.dtype) || network.handles_missing(name);
    ports.push_back({name, one.has_samples[i] ? Type{type.dtype, sublist(type.shape, 1)} : type,
                     one.has_samples[i] ? network.array_axis(name) : -1, allows_nan, most, ignored, is_label});
  }
  return ports;
}

class StepCompiler {
 public:
  StepCompiler(const onnx::Model& model, const Dataset& data, const TrainOptions& options)
      : options_(options),
        has_data_(!data.empty()),
        workspace_(options_.run),
        writer_(workspace_),
        network_(model, options_.objective, options_.tuning, data, options_.run, workspace_),
        data_(data.empty() ? declared_data(network_) : data),
        feed_(with_wide_targets(network_, network_.feed(data_, false))),
        training_(network_, feed_, {}, options_, workspace_) {
    for (const std::string& line : chain(describe(network_.weights(), network_.model()), describe(network_.modes())))
      network_.notify(line);
    const Identity whole = identify(model, data_, {}, options_, network_, feed_, training_);
    const onnx::Metadata& metadata = network_.model().metadata;
    description_ = {.seed = options.run.seed,
                    .shuffles = options.shuffle,
                    .drops_last = options.drop_last,
                    .steps = training_.steps,
                    .schedule_ends = depends_on_length(options.optimizer),
                    .most_overflows = kMostOverflows,
                    .identity = without_loop(whole),
                    .recipe = metadata.contains(data::kRecipeKey) ? metadata.at(data::kRecipeKey) : ""};
    for (const auto& [key, value] : metadata_of(whole)) description_.identity["metadata/" + key] = value;
  }

  data::Safetensors run(const Ints& more_sizes) {
    options_.run.batch_size = network_.batch_size();
    // An epoch of the data that is given can always be run.
    Ints listed = chain(Ints{options_.run.batch_size}, more_sizes);
    for (const int64_t size : has_data_ && !options_.drop_last ? listed : Ints())
      listed.push_back((feed_.samples() - 1) % size + 1);
    add_training(without_repeats(listed));
    const Ints sizes = without_repeats({options_.run.batch_size, 1});
    attempt("evaluate", description_.evaluation, [&] { add_evaluation(sizes); });
    // It takes two sizes to tell which axes of an output follow the batch.
    attempt("predict", description_.prediction,
            [&] { add_prediction(without_repeats({std::max<int64_t>(ceil_div(sizes[0], workspace_.parts), 2), 1})); });
    data::Safetensors content = std::move(writer_).finish(network_, description_);
    for (const auto& [name, factor] : options_.tuning.lora.adapter)
      content.arrays[strf("{}{}", loom::kAdapterPrefix, name)] = factor;
    return content;
  }

 private:
  void add_training(const Ints& sizes) {
    loom::Entry& entry = description_.training;
    entry.ports = ports_of(network_, feed_, loss_scale_of(options_.run).has_value());
    entry.fixed = fixed_inputs(network_);
    for (const int64_t size : sizes) {
      const LoadedBatch batch = batch_of(feed_, size);
      with_context(strf("a batch of {}", size), [&] {
        training_.stepper.prepare(batch);
        entry.routines.push_back(writer_.record(entry.ports, size, [&] { training_.stepper.start(batch); }));
      });
    }
  }

  // A model that trains is worth saving without these, or without their smallest size.
  void attempt(const char* verb, loom::Entry& entry, const std::function<void()>& add) {
    try {
      add();
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      entry.refusal = error.what();
      network_.notify(
          strf("the step cannot {}{}: {}", verb, entry.routines.empty() ? "" : " single samples", entry.refusal));
    }
  }

  void add_evaluation(const Ints& sizes) {
    loom::Entry& entry = description_.evaluation;
    entry.ports = description_.training.ports;
    entry.fixed = description_.training.fixed;
    Evaluator evaluator(network_, data_, workspace_);
    for (const Forward::Terms& terms : evaluator.losses())
      description_.losses.push_back({terms.weight, terms.total, terms.count, terms.correct});
    for (const int64_t size : sizes) {
      entry.routines.push_back(writer_.record(entry.ports, size, [&] { evaluator.run_alone(batch_of(feed_, size)); }));
    }
  }

  // The outputs are those that have a row for each sample.
  void add_prediction(const Ints& sizes) {
    loom::Entry& entry = description_.prediction;
    const Network network = network_.rebound({}, data_);
    const Feed feed = network.feed(data_, false);
    entry.ports = ports_of(network, feed, false);
    entry.fixed = fixed_inputs(network);
    Inference inference(network, Forms::inference(), options_.run, workspace_);
    for (const int64_t size : sizes) {
      Types types;
      const loom::Routine routine = writer_.record(entry.ports, size, [&] {
        for (const Tensor& result : inference.run(batch_of(feed, size).batch)) types.push_back(type_of(result));
      });
      std::vector<loom::Output> outputs = description_.outputs;
      for (int64_t i = 0; entry.routines.empty() && i < std::ssize(types); ++i) {
        if (types[i].rank() == 0 || network.output_axis(i) < 0) continue;
        outputs.push_back({{network.model().graph.outputs[i].name,
                            {types[i].dtype, sublist(types[i].shape, 1)},
                            network.output_axis(i)},
                           i});
      }
      std::erase_if(outputs,
                    [&](const loom::Output& output) { return types[output.result] != output.port.type_for(size); });
      check(!outputs.empty(), "no output has a row for each sample");
      description_.outputs = outputs;
      entry.routines.push_back(routine);
    }
  }

  TrainOptions options_;
  bool has_data_;
  Workspace workspace_;
  StepWriter writer_;
  Network network_;
  Dataset data_;
  Feed feed_;
  TrainingSetup training_;
  loom::Description description_;
};

}  // namespace

SavedStep compile_step(const std::string& path, const Model& model, const Dataset& data, const TrainOptions& given,
                       const std::vector<std::int64_t>& more_batch_sizes) {
  TrainOptions options = given;
  options.objective = with_implied_loss(given.objective, data);
  check_options(options);
  check_can_be_saved(options, data);
  require(std::ranges::all_of(more_batch_sizes, [](int64_t size) { return size > 0; }),
          "a batch size must be at least 1");
  Files().reads(options.objective).reads(model).reads(data).uses(options.run).writes("--out", path).check();
  const data::Safetensors content = StepCompiler(ModelAccess::of(model), data, options).run(more_batch_sizes);

  // The runtime says what it needs, and so shows that it can load the step.
  data::OpenSafetensors opened = {.metadata = content.metadata};
  for (const auto& [name, tensor] : content.arrays) opened.arrays.emplace(name, tensor);
  const loom::Runner runner(opened, options.run.threads);
  data::write_sealed(path, loom::kStepFile, content);
  SavedStep saved = {.memory = runner.machine().bytes()};
  for (const loom::Routine& routine : runner.description().training.routines)
    saved.batch_sizes.push_back(routine.samples);
  return saved;
}

}  // namespace gradloom
