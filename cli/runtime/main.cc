// `gradloom-runtime`, the small runtime's command.
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "arguments.h"
#include "gradloom/words.h"
#include "loom/summary.h"
#include "step_log.h"
#include "store/checkpoint_folder.h"

namespace gradloom::loom {
namespace {

namespace fs = std::filesystem;

constexpr int kFailed = 1, kWrongCall = 2, kSignalled = 128;
constexpr double kSecondsBetweenCheckpoints = 60;

std::atomic<std::atomic<bool>*> cancellation = nullptr;
std::atomic<int> stop_signal = 0;

void say(const std::string& line) { std::fputs((printable(line) + '\n').c_str(), stderr); }

void print(const std::string& text) {
  check(std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0, "cannot write to standard output");
}

void stop_on_signals(Runner& runner) {
  cancellation = &runner.is_cancelled;
#ifdef SIGHUP
  constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};
#else
  constexpr std::array kSignals = {SIGINT, SIGTERM};
#endif
  for (const int number : kSignals) {
    std::signal(number, [](int received) {
      stop_signal = received;
      if (std::atomic<bool>* flag = cancellation) *flag = true;
    });
  }
}

// It would destroy what the command reads, or what is most likely a model, data or a checkpoint.
void check_output(const Arguments& arguments, const char* option, const std::string& path,
                  std::string_view own_format) {
  std::error_code error;
  const std::string format = fs::path(path).extension().string();
  const bool is_of_other_format =
      format != own_format && (format == ".onnx" || format == ".loom" || format == ".npz" || format == ".safetensors");
  const bool is_checkpoint = fs::path(path).filename().string().starts_with("step-") && format == ".safetensors";
  bool is_read = false;
  for (const std::string& input : {arguments.step, arguments.data, arguments.checkpoints.folder})
    is_read = is_read || fs::equivalent(path, input, error);
  require(!fs::exists(path, error) || !(is_read || is_of_other_format || is_checkpoint),
          "{} would replace {}; choose another name", option, path);
}

bool resume(Runner& runner, const std::string& folder) {
  return read_newest_checkpoint(folder, say, [&](const std::string& path) { runner.load_checkpoint(path); });
}

int train(const Arguments& arguments, Runner& runner, ArrayViews data) {
  const Checkpoints& checkpoints = arguments.checkpoints;
  std::optional<CheckpointFolder> folder;
  if (checkpoints.folder.empty()) {
    say("warning: without --checkpoint DIR, what is learnt is not kept");
  } else {
    std::error_code shows_next;
    fs::create_directories(checkpoints.folder, shows_next);
    folder.emplace(checkpoints);
    if (resume(runner, checkpoints.folder)) say(strf("note: resuming after step {}", runner.steps()));
    folder->start_after(runner.steps());
  }
  int64_t saved = runner.steps() > 0 ? runner.steps() : -1;
  const auto save = [&] {
    if (folder && std::exchange(saved, runner.steps()) != runner.steps())
      folder->add(saved, [&](const std::string& path) { runner.save_checkpoint(path); });
  };
  Runner::Loop loop = runner.default_loop();
  loop = {arguments.steps.value_or(loop.last_step), arguments.batch_size.value_or(loop.batch_size),
          loop.shuffles && !arguments.keeps_order, loop.drops_last || arguments.drops_last};
  StepLog log(arguments.log, runner.steps());
  stop_on_signals(runner);
  int64_t last_good = -1;
  double unsaved_seconds = 0;
  try {
    runner.train(data, loop, [&](const Progress& progress) {
      last_good = progress.step;
      log.add(progress);
      unsaved_seconds += progress.seconds;
      if (checkpoints.every ? progress.step % *checkpoints.every != 0 : unsaved_seconds < kSecondsBetweenCheckpoints)
        return;
      save();
      unsaved_seconds = 0;
    });
  } catch (const Cancelled&) {
    say(strf("note: stopped after step {}", runner.steps()));
  } catch (const Error&) {
    cancellation = nullptr;
    // A step that fails on its data has changed nothing, so those before it can be kept.
    if (runner.steps() == last_good) save();
    throw;
  }
  cancellation = nullptr;
  save();
  log.finish();
  return stop_signal != 0 ? kSignalled + stop_signal : 0;
}

void predict(const Arguments& arguments, Runner& runner, ArrayViews data) {
  const int64_t samples = runner.count_predictions(data);
  data::Safetensors results;
  std::vector<ArrayView> views;
  for (const auto& [port, index] : runner.description().outputs) {
    Tensor& tensor = results.arrays[port.name] = Tensor(port.type.dtype, shape_for(port, samples));
    views.push_back({port.name, tensor.dtype(), tensor.shape(), tensor.data()});
  }
  runner.predict(data, views);
  data::write_safetensors(arguments.out, results);
}

std::unique_ptr<Runner> load(const Arguments& arguments) {
  const data::OpenSafetensors file = data::open_sealed(arguments.step, kStepFile);
  return with_context(arguments.step, [&] { return std::make_unique<Runner>(file, arguments.threads.value_or(0)); });
}

int execute(const Arguments& arguments) {
  if (arguments.command.empty()) return print(kUsage), 0;
  check_output(arguments, "--log", arguments.log, "");
  check_output(arguments, "--out", arguments.out, ".safetensors");
  const std::unique_ptr<Runner> runner = load(arguments);
  if (arguments.command == "info") return print(summary_of(*runner) + '\n'), 0;

  const data::StoredArrays arrays =
      with_context(arguments.data, [&] { return data::open_safetensors(arguments.data); });
  std::vector<ArrayView> data;
  for (const auto& [name, array] : arrays)
    data.push_back({name, array.type().dtype, array.type().shape, nullptr, &array});
  if (arguments.command == "train") return train(arguments, *runner, data);

  const std::string& checkpoint = arguments.checkpoints.folder;
  if (std::error_code error; fs::is_directory(checkpoint, error)) {
    check(resume(*runner, checkpoint), "{} holds no checkpoint", checkpoint);
  } else if (!checkpoint.empty()) {
    runner->load_checkpoint(checkpoint);
  }
  if (arguments.command == "run") return predict(arguments, *runner, data), 0;
  const Metrics metrics = runner->evaluate(data);
  print(strf("loss {:.7g}\n{}", metrics.loss, metrics.accuracy ? strf("accuracy {:.7g}\n", *metrics.accuracy) : ""));
  return 0;
}

int run_command(int count, char** words) {
  try {
    return execute(parse_arguments(count, words));
  } catch (const std::exception& error) {
    say(strf("error: {}", error.what()));
    // Arrays that do not fit are a wrong call of the library, but here they are a bad file.
    const bool is_wrong_call =
        dynamic_cast<const UsageError*>(&error) != nullptr && dynamic_cast<const BadArray*>(&error) == nullptr;
    return is_wrong_call ? kWrongCall : kFailed;
  }
}

}  // namespace
}  // namespace gradloom::loom

#ifdef _WIN32
// Only the wide words can hold every script.
int wmain(int count, wchar_t** wide) {
  std::vector<std::string> texts;
  for (const wchar_t* word : std::span(wide, count)) texts.push_back(std::filesystem::path(word).string());
  std::vector<char*> words;
  for (std::string& text : texts) words.push_back(text.data());
  words.push_back(nullptr);
  return gradloom::loom::run_command(count, words.data());
}
#else
int main(int count, char** words) { return gradloom::loom::run_command(count, words); }
#endif
