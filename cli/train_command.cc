// The commands `train` and `export`.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "commands.h"
#include "event_file.h"
#include "log.h"
#include "messages.h"
#include "progress_bar.h"
#include "system.h"

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

void make_folder(const std::string& path) {
  std::error_code error;
  if (!path.empty()) fs::create_directories(path, error);
  if (error) throw Error(fmt::format("cannot make the folder {}: {}", path, error.message()));
}

bool holds_something(const std::string& path) {
  std::error_code error;
  return !path.empty() && !is_stream(path) && fs::file_size(path, error) > 0 && !error;
}

// With a mistyped folder, --resume would start afresh over the results of the run that was meant.
void check_resume(const Arguments& arguments, const RunRecord& record) {
  const std::string& folder = arguments.options.checkpoints.folder;
  const bool is_log_foreign = holds_something(arguments.log) && !record.knows(arguments.log);
  if (record.has_checkpoint()) {
    if (!is_log_foreign) return;
    throw Error(
        fmt::format("cannot resume: the run in {} did not write {}; give --log another name, or remove that file",
                    folder, arguments.log));
  }
  // A run writes these after its last checkpoint.
  Strings foreign = {arguments.out, arguments.save_adapter, arguments.options.trace_file};
  if (!arguments.save_adapter.empty())
    foreign.push_back(fs::path(arguments.save_adapter) / "adapter_model.safetensors");
  std::erase_if(foreign, std::not_fn(holds_something));
  if (is_log_foreign) foreign.push_back(arguments.log);
  if (!record.is_stored()) {
    const Strings events = files_matching(arguments.tensorboard, EventFile::kNames);
    std::ranges::copy_if(events, std::back_inserter(foreign), holds_something);
  }
  if (foreign.empty()) return;
  throw Error(
      fmt::format("cannot resume: {} holds no checkpoint, and its run did not write {}. Check the folder's name; to "
                  "start afresh all the same, leave out --resume",
                  folder, fmt::join(foreign, ", ")));
}

// A trained model is about as large as the files that it was read from, with some more metadata.
std::int64_t expected_bytes(const Model& model) {
  std::int64_t bytes = 16 << 10;
  for (const std::string& file : model.files()) {
    std::error_code error;
    if (const auto size = fs::file_size(file, error); !error) bytes += static_cast<std::int64_t>(size);
  }
  return bytes;
}

// Where the model and the adapter go.
struct Results {
  std::string model;
  std::string adapter;
};

// New names for the results of an interrupted run. Under the name of --out they would pass for the finished ones.
Results results_so_far(const Arguments& arguments, std::int64_t step) {
  constexpr size_t kMaxStemBytes = 170;  // so that the mark fits
  const auto is_taken = [](const std::string& path) {
    std::error_code error;
    return fs::exists(fs::symlink_status(path, error));
  };
  for (int n = 1;; ++n) {
    const auto marked = [&](fs::path path) -> std::string {
      if (path.empty()) return "";
      if (!path.has_filename()) path = path.parent_path();
      return path.replace_filename(fmt::format("{}.step-{}{}{}", path.stem().string().substr(0, kMaxStemBytes), step,
                                               n > 1 ? fmt::format("-{}", n) : "", path.extension().string()));
    };
    Results results = {marked(arguments.out), marked(arguments.save_adapter)};
    if (!is_taken(results.model) && !is_taken(results.adapter)) return results;
  }
}

// Returns whether the model was written.
bool save(const Arguments& arguments, const Model& model, const Results& results, Failures& failures) {
  const bool is_written = failures.attempt([&] {
    make_folder(fs::path(results.model).parent_path());  // it may have been removed during the run
    model.save(results.model, arguments.options.run.notify);
    say("wrote", results.model);
  });
  if (results.adapter.empty()) return is_written;
  failures.attempt([&] {
    model.save_adapter(results.adapter);
    say("wrote", results.adapter);
  });
  return is_written;
}

// Returns whether the weights are on the disk, in a model or in a checkpoint.
bool save_run(const Arguments& arguments, const Model& model, const TrainResult& result, Failures& failures) {
  if (result.ending != TrainResult::Ending::kInterrupted) {
    return save(arguments, model, {arguments.out, arguments.save_adapter}, failures);
  }
  const std::string& folder = arguments.options.checkpoints.folder;
  if (result.is_saved) {
    say("note",
        fmt::format("step {} is saved in {}; to go on, repeat the command with --resume", result.steps, folder));
    return true;
  }
  if (folder.empty()) say("note", "with --checkpoint DIR, a run that is interrupted can be resumed");
  return save(arguments, model, results_so_far(arguments, result.steps), failures);
}

// Passes a run's progress to the log, the event file and the terminal. A file that fails once is given up.
class Reporter {
 public:
  Reporter(const Arguments& arguments, RunRecord& record, Failures& failures)
      : arguments_(arguments), record_(record), failures_(failures), bar_(arguments.options) {
    if (!arguments.log.empty()) log_.emplace(arguments.log, record);
    if (!arguments.tensorboard.empty()) events_.emplace(arguments.tensorboard, record);
  }

  Observer observer() {
    Observer observer = {.on_start = std::bind_front(&Reporter::start, this),
                         .on_step = std::bind_front(&Reporter::add_step, this),
                         .on_validation = std::bind_front(&Reporter::add_validation, this),
                         .should_stop = [] { return stop_signal() != 0; }};
    if (arguments_.profile) observer.on_profile = std::bind_front(&Reporter::show_profile, this);
    return observer;
  }

  void finish(const TrainResult& result) {
    tell_files([](auto& file) { file.finish(); });
    bar_.show_summary(result);
  }

 private:
  template <class Tell>
  void tell_files(const Tell& tell) {
    if (log_ && !failures_.attempt([&] { tell(*log_); })) log_.reset();
    if (events_ && !failures_.attempt([&] { tell(*events_); })) events_.reset();
  }

  void start(std::int64_t step) {
    catch_stop_signals();
    if (arguments_.options.checkpoints.resume) tell_files([&](auto& file) { file.resume(step); });
    if (!record_.is_stored()) record_.save();
  }

  void add_step(const Progress& progress) {
    tell_files([&](auto& file) { file.add_step(progress); });
    bar_.update(progress);
  }

  void add_validation(const Progress& progress, const Metrics& metrics) {
    tell_files([&](auto& file) { file.add_validation(progress, metrics); });
    bar_.show_validation(progress, metrics);
  }

  void show_profile(const std::string& table) {
    failures_.attempt([&] { print_result(printable(table)); });
  }

  const Arguments& arguments_;
  RunRecord& record_;
  Failures& failures_;
  std::optional<Log> log_;
  std::optional<EventFile> events_;
  ProgressBar bar_;
};

// Rank 0 alone prints and writes, and its exit status is the job's.
int train_silently(const Arguments& arguments, Model& model) {
  const Data data = read_data(arguments, model);
  train(model, data.main, data.validation, arguments.options,
        {.on_start = [](std::int64_t /*step*/) { catch_stop_signals(); },
         .should_stop = [] { return stop_signal() != 0; }});
  return 0;
}

}  // namespace

int train_command(const Arguments& arguments, Model& model) {
  if (own_rank() > 0) return train_silently(arguments, model);
  const Checkpoints& checkpoints = arguments.options.checkpoints;
  Failures failures;
  RunRecord record(checkpoints, failures);
  if (checkpoints.resume && !checkpoints.folder.empty()) check_resume(arguments, record);
  Reporter reporter(arguments, record, failures);
  const Data data = read_data(arguments, model);
  check_adapter_names(arguments.save_adapter, model, data.main, arguments.options);
  const std::shared_ptr<void> folders = list_files(arguments).make_folders();  // other outputs may lie in them
  std::optional<DiskReservation> room(std::in_place, arguments.out, expected_bytes(model));
  Observer observer = reporter.observer();
  bool is_safe = false;
  observer.on_trained = [&](const TrainResult& result) {
    reporter.finish(result);
    room.reset();
    is_safe = save_run(arguments, model, result, failures);
  };
  const TrainResult result = train(model, data.main, data.validation, arguments.options, observer);
  std::ranges::copy(result.failures, std::back_inserter(failures.messages));
  const bool has_failed = failures.report();
  // The signal may also have ended whatever read the log, which is no failure of a run that is safe.
  if (result.ending == TrainResult::Ending::kInterrupted && is_safe) return kSignalled + stop_signal();
  return has_failed ? kFailed : 0;
}

int export_command(const Arguments& arguments, Model& model) {
  const std::string& checkpoint = arguments.options.checkpoints.folder;
  apply_checkpoint(model, checkpoint, arguments.options.run.notify);
  if (!arguments.save_adapter.empty() && model.adapter().empty()) {
    throw Error(fmt::format("--save-adapter: the run in {} did not use --lora", checkpoint));
  }
  Failures failures;
  save(arguments, model, {arguments.out, arguments.save_adapter}, failures);
  return failures.report() ? kFailed : 0;
}

}  // namespace gradloom::cli
