#include "commands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "log.h"
#include "messages.h"

namespace gradloom::cli {
namespace {

// With a layout of one rank, every process would train a copy of its own.
void check_launch(const Process& process, const Arguments& arguments) {
  const Parallel& layout = arguments.options.parallel;
  if (process.count == 1 || layout.data != 1 || layout.tensor != 1 || layout.pipeline != 1) return;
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

void run_command(const Arguments& arguments, const Model& model) {
  const Dataset data = read_data(arguments, model).main;
  if (is_table_name(arguments.out)) return write_predictions(arguments.out, model, data, arguments.options.run);
  write_arrays(arguments.out, run(model, data, arguments.options.run));
}

void grad_command(const Arguments& arguments, const Model& model) {
  const TrainOptions& options = arguments.options;
  const Dataset data = read_data(arguments, model).main;
  const GradientOptions wanted = {options.run, options.objective, options.tuning, arguments.wrt};
  if (arguments.out.ends_with(".onnx")) return write_gradient_model(arguments.out, model, data, wanted);
  write_arrays(arguments.out, gradients(model, data, wanted));
}

void plan_command(const Arguments& arguments, const Model& model) {
  const Data data = read_data(arguments, model);
  const TrainingPlan result = plan(model, data.main, data.validation, arguments.options, arguments.emit);
  if (!arguments.emit.empty() && result.blockers.empty()) say("wrote", arguments.emit);
  if (!arguments.html.empty()) {
    write_file(arguments.html, to_html(result, std::filesystem::path(arguments.file).filename()));
    say("wrote", arguments.html);
  }
  print_result(arguments.json ? to_json(result) : to_text(result));
  if (result.blockers.empty()) return;
  std::string message = "training is blocked by:";
  for (const std::string& blocker : result.blockers) message += "\n  " + printable_line(blocker);
  throw Error(message);
}

void compile_command(const Arguments& arguments, const Model& model) {
  const SavedStep saved =
      compile_step(arguments.out, model, read_data(arguments, model).main, arguments.options, arguments.batch_sizes);
  say("wrote", arguments.out);
  print_result(fmt::format("batch sizes {}\nmemory {:.1f} MiB\n", fmt::join(saved.batch_sizes, ","),
                           static_cast<double>(saved.memory) / (1 << 20)));
}

void tokenize_command(const Arguments& arguments) {
  if (arguments.sources.size() > 1) throw UsageError("`tokenize` takes one --data");
  check_formats(arguments);
  DataOptions options = arguments.data;
  options.text.tokenizer = arguments.file;
  options.notify = arguments.options.run.notify;
  write_tokens(arguments.out, arguments.sources[0], options);
  say("wrote", arguments.out);
}

// A model may write anything, and a terminal would obey its control characters.
void generate_command(const Arguments& arguments, const Model& model) {
  const auto show = [&](const std::string& text) {
    if (!arguments.json) print_result(is_output_terminal() ? printable(text) : text);
  };
  const Generated made = generate(model, arguments.prompt, arguments.generate_options(), show);
  print_result((arguments.json ? nlohmann::ordered_json{{"text", made.text}, {"ids", made.ids}}.dump() : "") + '\n');
}

void extract_command(const Arguments& arguments, const Model& model) {
  const auto warn = [](const std::string& message) { say("warning", message); };
  write_forward_model(arguments.out, model, {arguments.keep_loss, warn});
  say("wrote", arguments.out);
}

}  // namespace

int execute(Arguments arguments) {
  const Use command = arguments.use();
  if (command == kOptCommand) {
    list_files(arguments).check();
    opt_command(arguments);
    return 0;
  }
  if (const std::optional<Process> process = launched_process()) {
    if (!arguments.has("parallel")) arguments.options.parallel.data = process->count;
    if (command == kTrainCommand) check_launch(*process, arguments);
    // Only training is shared. Every rank would write the same files.
    if (command != kTrainCommand && process->rank > 0) return 0;
  }
  RunOptions& run = arguments.options.run;
  if (own_rank() == 0) run.notify = [](const std::string& message) { say("note", message); };
  if (own_rank() == 0 && run.device.starts_with("cuda")) {
    say("warning", "the CUDA back end has not yet been run on a GPU; check its results against --device cpu");
  }
  if (command == kTokenizeCommand) {
    list_files(arguments).check();
    tokenize_command(arguments);
    return 0;
  }
  Model model(arguments.file);
  arguments.read_files();
  if (own_rank() == 0) list_files(arguments).reads(model).check();
  if (own_rank() == 0) check_formats(arguments);
  if (command == kTrainCommand) return train_command(arguments, model);
  if (command == kExportCommand) return export_command(arguments, model);
  const std::shared_ptr<void> folders = list_files(arguments).make_folders();
  if (command == kPlanCommand) plan_command(arguments, model);
  if (command == kCompileCommand) compile_command(arguments, model);
  if (command == kEvalCommand) eval_command(arguments, model);
  if (command == kRunCommand) run_command(arguments, model);
  if (command == kGradCommand) grad_command(arguments, model);
  if (command == kGenerateCommand) generate_command(arguments, model);
  if (command == kExtractCommand) extract_command(arguments, model);
  return 0;
}

}  // namespace gradloom::cli
