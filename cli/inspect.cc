#include "inspect.h"

#include <fmt/format.h>

#include "gradloom/gradloom.h"
#include "plan_report.h"
#include "terminal.h"

namespace gradloom::cli {

void plan_command(const Arguments& arguments, const Model& model) {
  const Data data = read_data(arguments, model);
  const TrainingPlan result = plan(model, data.main, data.validation, arguments.options);
  fmt::print("{}", arguments.json ? to_json(result) : to_text(result));
  if (result.blockers.empty()) return;
  std::fflush(stdout);
  std::string message = "training is blocked by:";
  for (const std::string& blocker : result.blockers) message += "\n  " + printable_line(blocker);
  throw Error(message);
}

void extract_command(const Arguments& /*arguments*/, const Model& /*model*/) {
  throw Error("extract is not supported");
}

}  // namespace gradloom::cli
