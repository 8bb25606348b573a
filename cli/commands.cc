#include "commands.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "data.h"
#include "file_list.h"
#include "gradloom/gradloom.h"
#include "inspect.h"
#include "launch.h"
#include "log.h"
#include "terminal.h"
#include "train_command.h"

namespace gradloom::cli {
namespace {

void note(const std::string& message) { say("note", message); }

// One rank would train alone on each process, without a word to the others.
void check_launch(const Process& process, const Arguments& arguments) {
  const Parallel& layout = arguments.options.parallel;
  if (arguments.command != "train" || process.count == 1 || layout.data != 1 || layout.tensor != 1 ||
      layout.pipeline != 1)
    return;
  throw UsageError(
      fmt::format("the layout has 1 rank, but the launcher started {}; change one of them", process.count));
}

void eval_command(const Arguments& arguments, const Model& model) {
  const Metrics metrics =
      evaluate(model, read_data(arguments, model).main, arguments.options.objective, arguments.options.run);
  if (arguments.json) return print_result(to_json(metrics) + '\n');
  for (const auto& [name, value] : by_name(metrics)) print_result(fmt::format("{} {:.7g}\n", name, value));
}

void opt_command(const Arguments& arguments) {
  std::ostringstream text;
  if (!(text << std::ifstream(arguments.file).rdbuf())) {
    throw Error(fmt::format("cannot read {}, or it is empty", arguments.file));
  }
  std::string result;
  try {
    result = run_passes(text.str(), arguments.passes);
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", arguments.file, error.what()));
  }
  print_result(result);
}

void grad_command(const Arguments& arguments, const Model& model) {
  const TrainOptions& options = arguments.options;
  const Dataset data = read_data(arguments, model).main;
  const GradientOptions wanted = {options.run, options.objective, options.tuning, arguments.wrt};
  if (arguments.out.ends_with(".onnx")) return write_gradient_model(arguments.out, model, data, wanted);
  write_arrays(arguments.out, gradients(model, data, wanted));
}

// Arrays would otherwise be written under the name of another format, perhaps over a model.
void check_format(const Arguments& arguments) {
  const bool is_run = arguments.command == "run";
  const std::filesystem::path extension = std::filesystem::path(arguments.out).extension();
  const bool is_own = is_run ? is_table_name(arguments.out) : extension == ".onnx";
  if (is_own || extension.empty() || extension == ".npz" || extension == ".safetensors") return;
  throw UsageError(fmt::format("--out is {}; expected a name that ends in .npz, .safetensors or {}", arguments.out,
                               is_run ? "a table's extension, such as .csv" : ".onnx"));
}

void run_without_training(const Arguments& arguments, const Model& model) {
  if (arguments.command == "eval") return eval_command(arguments, model);
  if (arguments.command == "plan") return plan_command(arguments, model);
  if (arguments.command == "extract") return extract_command(arguments, model);
  check_format(arguments);
  if (arguments.command == "run") return run_model_command(arguments, model);
  grad_command(arguments, model);
}

}  // namespace

int run_command(Arguments arguments) {
  if (arguments.command == "opt") {
    list_files(arguments).check();
    opt_command(arguments);
    return 0;
  }
  if (const std::optional<Process> process = launched_process()) {
    if (!arguments.has("parallel")) arguments.options.parallel.data = process->count;
    // Only training is shared. Every rank would write the same files.
    if (process->rank > 0 && arguments.command != "train") return 0;
    check_launch(*process, arguments);
  }
  arguments.options.run.notify = note;
  if (is_follower()) arguments.options.run.notify = nullptr;
  if (arguments.options.run.device.starts_with("cuda") && !is_follower()) {
    say("warning", "the CUDA back end has not yet been run on a GPU; check its results against --device cpu");
  }
  Model model(arguments.file);
  arguments.read_files();
  if (!is_follower()) list_files(arguments).reads(model).check();
  if (arguments.command == "train") return train_command(arguments, model);
  if (arguments.command == "export") return export_command(arguments, model);
  run_without_training(arguments, model);
  return 0;
}

}  // namespace gradloom::cli
