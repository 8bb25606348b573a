#include "train_command.h"

#include <fmt/format.h>

#include <filesystem>

#include "event_file.h"
#include "launch.h"
#include "log.h"
#include "progress_bar.h"
#include "signals.h"
#include "terminal.h"

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

void make_folder(const std::string& path) {
  std::error_code error;
  if (!path.empty()) fs::create_directories(path, error);
  if (error) throw Error(fmt::format("cannot make the folder {}: {}", path, error.message()));
}

void check_outputs(const Arguments& arguments, const Strings& inputs) {
  const std::string& adapter = arguments.learning.save_adapter;
  if (!adapter.empty() && !adapter.ends_with(".safetensors") && !adapter.ends_with(".npz")) {
    throw UsageError(fmt::format("--save-adapter is {}; expected a name that ends in .safetensors or .npz", adapter));
  }
  const std::map<std::string, std::string> outputs = {{"--out", arguments.out},
                                                      {"--log", arguments.log},
                                                      {"--save-adapter", adapter},
                                                      {"--trace", arguments.options.trace_file}};
  std::map<fs::path, std::string> taken;
  for (const auto& [option, path] : outputs) {
    if (path.empty() && option != "--out") continue;
    if (option != "--log") check_output(path, inputs);
    std::error_code error;
    const auto [first, is_new] = taken.emplace(fs::weakly_canonical(fs::absolute(path), error), option);
    if (!is_new && !error)
      throw UsageError(fmt::format("{} and {} name the same file, {}", first->second, option, path));
  }
}

// `mark` goes before each file's extension.
void save(const Arguments& arguments, const Model& model, const std::string& mark = "") {
  const auto marked = [&](const fs::path& path) {
    return fs::path(path).replace_extension().string() + mark + path.extension().string();
  };
  model.save(marked(arguments.out));
  say("wrote", marked(arguments.out));
  if (arguments.learning.save_adapter.empty()) return;
  write_arrays(marked(arguments.learning.save_adapter), model.adapter());
  say("wrote", marked(arguments.learning.save_adapter));
}

// Those who are told of a run's steps.
class Audience {
 public:
  Audience(const Arguments& arguments, const Strings& inputs) : arguments_(arguments), bar_(arguments.options) {
    if (!arguments.log.empty()) log_.emplace(arguments.log, inputs);
    if (!arguments.tensorboard.empty()) events_.emplace(arguments.tensorboard);
  }

  Observer observer() {
    Observer observer = {.on_start = std::bind_front(&Audience::start, this),
                         .on_step = std::bind_front(&Audience::add_step, this),
                         .on_validation = std::bind_front(&Audience::add_validation, this),
                         .should_stop = [] { return stop_signal() != 0; }};
    if (arguments_.profile) observer.on_profile = [](const std::string& table) { fmt::print("{}", printable(table)); };
    return observer;
  }

  void finish(const TrainResult& result) {
    if (log_) log_->open();
    bar_.show_summary(result);
  }

 private:
  void start(std::int64_t step) {
    catch_stop_signals();
    if (!arguments_.options.checkpoints.resume) return;
    if (log_) log_->resume(step);
    if (events_) events_->resume(step);
  }

  void add_step(const Progress& progress) {
    if (log_) log_->add_step(progress);
    if (events_) events_->add_step(progress);
    bar_.update(progress);
  }

  void add_validation(const Progress& progress, const Metrics& metrics) {
    if (log_) log_->add_validation(progress, metrics);
    if (events_) events_->add_validation(progress, metrics);
    bar_.show_validation(progress, metrics);
  }

  const Arguments& arguments_;
  std::optional<Log> log_;
  std::optional<EventFile> events_;
  ProgressBar bar_;
};

// Rank 0 alone speaks and writes, and its exit status is the job's.
int follow(const Arguments& arguments, Model& model) {
  const Data data = read_data(arguments, model);
  train(model, data.main, data.validation, arguments.options,
        {.on_start = [](std::int64_t /*step*/) { catch_stop_signals(); },
         .should_stop = [] { return stop_signal() != 0; }});
  return 0;
}

}  // namespace

int train_command(const Arguments& arguments, Model& model) {
  if (is_follower()) return follow(arguments, model);
  const std::string& checkpoints = arguments.options.checkpoints.folder;
  // The other outputs may lie in these.
  for (const std::string& folder : {checkpoints, arguments.tensorboard}) make_folder(folder);
  Strings inputs = input_files(arguments, model);
  inputs.push_back(arguments.config);
  check_outputs(arguments, inputs);
  Audience audience(arguments, inputs);
  const Data data = read_data(arguments, model);
  const TrainResult result = train(model, data.main, data.validation, arguments.options, audience.observer());
  audience.finish(result);
  if (result.ending != TrainResult::Ending::kInterrupted) {
    save(arguments, model);
    return 0;
  }
  if (checkpoints.empty()) {
    // Not to --out, where it would pass for the finished model, and might replace one.
    save(arguments, model, fmt::format(".step-{}", result.steps));
    say("note", "with --checkpoint DIR, a run that is interrupted can be resumed");
  } else {
    say("note",
        fmt::format("step {} is saved in {}; to go on, repeat the command with --resume", result.steps, checkpoints));
  }
  return kSignalled + stop_signal();
}

void export_command(const Arguments& arguments, Model& model) {
  const std::string& checkpoint = arguments.options.checkpoints.folder;
  Strings inputs = model.files();
  inputs.push_back(checkpoint);
  check_outputs(arguments, inputs);
  apply_checkpoint(model, checkpoint, arguments.options.run.notify);
  if (!arguments.learning.save_adapter.empty() && model.adapter().empty()) {
    throw Error(fmt::format("--save-adapter: the run in {} did not use --lora", checkpoint));
  }
  save(arguments, model);
}

}  // namespace gradloom::cli
