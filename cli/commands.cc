#include "commands.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "gradloom/gradloom.h"
#include "inspect.h"
#include "log.h"
#include "progress_bar.h"
#include "terminal.h"

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

void note(const std::string& message) { say("note", message); }

void check_distinct(const Strings& outputs) {
  std::set<fs::path> paths;
  for (const std::string& output : outputs) {
    std::error_code error;
    if (output.empty() || paths.insert(fs::weakly_canonical(fs::absolute(output), error)).second || error) continue;
    throw UsageError(fmt::format("two of --out, --log and --trace name the same file, {}", output));
  }
}

void train_command(const Arguments& arguments, Model& model) {
  const std::string& trace = arguments.options.trace_file;
  check_distinct({arguments.out, arguments.log, trace});
  if (!trace.empty()) check_output(trace, input_files(arguments, model));
  std::optional<Log> log;
  if (!arguments.log.empty()) log.emplace(arguments.log, input_files(arguments, model));
  ProgressBar bar;
  Observer observer = {
      .on_step =
          [&](const Progress& progress) {
            if (log) log->add_step(progress);
            bar.update(progress);
          },
      .on_validation =
          [&](const Progress& progress, const Metrics& metrics) {
            if (log) log->add_validation(progress, metrics);
            bar.show_validation(progress, metrics);
          },
  };
  if (arguments.profile) observer.on_profile = [](const std::string& table) { fmt::print("{}", printable(table)); };
  const Data data = read_data(arguments, model);
  train(model, data.main, data.validation, arguments.options, observer);
  if (log) log->start();
  model.save(arguments.out);
  say("wrote", arguments.out);
  if (const std::string& path = arguments.learning.save_adapter; !path.empty()) write_arrays(path, model.adapter());
}

void eval_command(const Arguments& arguments, const Model& model) {
  const Metrics metrics =
      evaluate(model, read_data(arguments, model).main, arguments.options.objective, arguments.options.run);
  if (arguments.json) return fmt::println("{}", to_json(metrics));
  fmt::println("loss {:.7g}", metrics.loss);
  if (metrics.accuracy) fmt::println("accuracy {:.7g}", *metrics.accuracy);
}

void opt_command(const Arguments& arguments) {
  std::ostringstream text;
  if (!(text << std::ifstream(arguments.file).rdbuf())) {
    throw Error(fmt::format("cannot read {}, or it is empty", arguments.file));
  }
  try {
    fmt::print("{}", run_passes(text.str(), arguments.passes));
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", arguments.file, error.what()));
  }
}

}  // namespace

void run_command(Arguments arguments) {
  if (arguments.command == "opt") return opt_command(arguments);
  const TrainOptions& options = arguments.options;
  arguments.options.run.notify = note;
  Model model(arguments.file);
  if (!arguments.learning.adapter.empty())
    arguments.options.tuning.lora.adapter = read_arrays(arguments.learning.adapter);
  if (arguments.command == "eval") return eval_command(arguments, model);
  if (arguments.command == "plan") return plan_command(arguments, model);
  check_output(arguments.out, input_files(arguments, model));
  if (arguments.command == "train") return train_command(arguments, model);
  if (arguments.command == "run") return run_model_command(arguments, model);
  if (arguments.command == "extract") return extract_command(arguments, model);
  const Dataset data = read_data(arguments, model).main;
  const GradientOptions wanted = {options.run, options.objective, options.tuning, arguments.wrt};
  if (arguments.out.ends_with(".onnx")) return write_gradient_model(arguments.out, model, data, wanted);
  write_arrays(arguments.out, gradients(model, data, wanted));
}

}  // namespace gradloom::cli
