#include "inspect.h"

#include <fmt/format.h>

#include <filesystem>

#include "gradloom/gradloom.h"
#include "plan_report.h"
#include "terminal.h"

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;

void check_outputs(const Arguments& arguments, const Model& model) {
  for (const std::string& path : {arguments.html, arguments.emit}) {
    if (!path.empty()) check_output(path, input_files(arguments, model));
  }
  if (arguments.html.empty() || arguments.emit.empty()) return;
  if (fs::weakly_canonical(fs::absolute(arguments.html)) == fs::weakly_canonical(fs::absolute(arguments.emit))) {
    throw UsageError(fmt::format("--html and --emit name the same file, {}", arguments.emit));
  }
}

}  // namespace

void plan_command(const Arguments& arguments, const Model& model) {
  check_outputs(arguments, model);
  const Data data = read_data(arguments, model);
  const TrainingPlan result = plan(model, data.main, data.validation, arguments.options, arguments.emit);
  if (!arguments.emit.empty() && result.blockers.empty()) say("wrote", arguments.emit);
  if (!arguments.html.empty()) {
    write_file(arguments.html, to_html(result, fs::path(arguments.file).filename()));
    say("wrote", arguments.html);
  }
  fmt::print("{}", arguments.json ? to_json(result) : to_text(result));
  if (result.blockers.empty()) return;
  std::fflush(stdout);
  std::string message = "training is blocked by:";
  for (const std::string& blocker : result.blockers) message += "\n  " + printable_line(blocker);
  throw Error(message);
}

void extract_command(const Arguments& arguments, const Model& model) {
  const auto warn = [](const std::string& message) { say("warning", message); };
  write_forward_model(arguments.out, model, {arguments.keep_loss, warn});
  say("wrote", arguments.out);
}

}  // namespace gradloom::cli
