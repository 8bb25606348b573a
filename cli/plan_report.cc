#include "plan_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "terminal.h"

namespace gradloom::cli {
namespace {

using Json = nlohmann::ordered_json;
using Parameter = TrainingPlan::Parameter;

std::string shape_text(const Parameter& parameter) { return fmt::format("[{}]", fmt::join(parameter.shape, ",")); }

std::string size_text(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGT";
  for (; size >= 1024 && prefix[1] != '\0'; ++prefix) size /= 1024;
  return fmt::format("{:.1f} {}iB", size, *prefix);
}

std::string parameter_table(const std::vector<Parameter>& parameters) {
  size_t name_width = std::string_view("parameter").size();
  size_t shape_width = std::string_view("shape").size();
  for (const Parameter& parameter : parameters) {
    name_width = std::max(name_width, printable_line(parameter.name).size());
    shape_width = std::max(shape_width, shape_text(parameter).size());
  }
  const auto row = [&](std::string_view name, std::string_view shape, const char* trains, std::string_view reason) {
    return fmt::format("{:{}}  {:{}}  {:6}  {}\n", printable_line(name), name_width, shape, shape_width, trains,
                       printable_line(reason));
  };
  std::string text = row("parameter", "shape", "trains", "reason");
  std::int64_t trained = 0;
  std::int64_t total = 0;
  for (const Parameter& parameter : parameters) {
    text += row(parameter.name, shape_text(parameter), parameter.trainable ? "yes" : "no", parameter.reason);
    const std::int64_t size =
        std::reduce(parameter.shape.begin(), parameter.shape.end(), std::int64_t{1}, std::multiplies());
    total += size;
    if (parameter.trainable) trained += size;
  }
  return text + fmt::format("\n{} of {} numbers train\n", trained, total);
}

}  // namespace

std::string to_text(const TrainingPlan& plan) {
  std::string text = parameter_table(plan.parameters);
  if (!plan.blockers.empty()) return text;
  const TrainingPlan::Memory& memory = plan.memory;
  text += fmt::format("\nmemory       {:>10}\n", size_text(memory.total));
  text += fmt::format("  weights    {:>10}\n", size_text(memory.weights));
  text += fmt::format("  optimizer  {:>10}\n", size_text(memory.optimizer));
  text += fmt::format("  arena      {:>10}  (lower bound {})\n", size_text(memory.arena),
                      size_text(memory.arena_lower_bound));
  return text + fmt::format("\n{:.4g} flops for each batch of {}\n", plan.flops, plan.batch_size);
}

std::string to_json(const TrainingPlan& plan) {
  Json object = {{"parameters", Json::array()}, {"blockers", plan.blockers}};
  for (const auto& [name, shape, trainable, reason] : plan.parameters) {
    object["parameters"].push_back({{"name", name}, {"shape", shape}, {"trainable", trainable}, {"reason", reason}});
  }
  if (plan.blockers.empty()) {
    const TrainingPlan::Memory& memory = plan.memory;
    object["batch_size"] = plan.batch_size;
    object["flops"] = plan.flops;
    object["memory"] = {{"total", memory.total},
                        {"weights", memory.weights},
                        {"optimizer", memory.optimizer},
                        {"arena", memory.arena},
                        {"arena_lower_bound", memory.arena_lower_bound}};
  }
  // A name in a file need not be UTF-8.
  return object.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace gradloom::cli
