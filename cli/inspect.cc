#include "inspect.h"

#include <filesystem>

#include "data.h"
#include "gradloom/gradloom.h"
#include "terminal.h"

namespace gradloom::cli {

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

void extract_command(const Arguments& arguments, const Model& model) {
  const auto warn = [](const std::string& message) { say("warning", message); };
  write_forward_model(arguments.out, model, {arguments.keep_loss, warn});
  say("wrote", arguments.out);
}

}  // namespace gradloom::cli
