// A plan as text and as JSON.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "gradloom/words.h"
#include "report/summary.h"

namespace gradloom::report {
namespace {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

constexpr size_t kRowsInText = 8;
constexpr size_t kBuffersInJson = 20;

// `alignments` has a '<' or a '>' for each column.
std::string table(std::string_view alignments, std::vector<Row> rows) {
  std::vector<size_t> widths(alignments.size());
  for (Row& row : rows) {
    std::ranges::transform(row, row.begin(), printable_line);
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text += alignments[i] == '<' ? fmt::format("{:<{}}  ", row[i], widths[i])
                                   : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string parameter_table(const TrainingPlan& plan, const PlanSummary& summary) {
  std::vector<Row> rows = {{"parameter", "shape", "trains", "reason"}};
  if (plan.forecast) rows[0].insert(rows[0].end() - 1, "where");
  for (const TrainingPlan::Parameter& parameter : plan.parameters) {
    Row& row = rows.emplace_back(Row{parameter.name, to_string(parameter.shape), parameter.trainable ? "yes" : "no"});
    if (plan.forecast) row.push_back(place_text(parameter));
    row.push_back(parameter.reason);
  }
  return table("<<<<<", rows) + fmt::format("\n{} of {} numbers train\n", summary.trained_numbers, summary.numbers);
}

std::string layer_table(const PlanSummary& summary) {
  std::vector<Row> rows = {{"heaviest layers", "kernel", "work", "saved"}};
  for (const Layer& layer : heaviest(summary.layers, kRowsInText)) {
    rows.push_back({layer.name, layer.op, flops_text(layer.flops), size_text(layer.saved_bytes)});
  }
  return table("<<>>", rows);
}

std::string buffer_table(const TrainingPlan& plan) {
  std::vector<Row> rows = {{"largest buffers", "type", "size", "role"}};
  for (const TrainingPlan::Buffer& buffer : largest_buffers(plan, kRowsInText)) {
    const TrainingPlan::Kernel& maker = plan.kernels[buffer.first];
    rows.push_back(
        {owner(maker), type_text(buffer), size_text(buffer.bytes), maker.role + (buffer.is_saved ? ", saved" : "")});
  }
  return table("<<><", rows);
}

std::string memory_table(const TrainingPlan::Memory& memory, const PlanSummary& summary) {
  const std::string arena = fmt::format("(lower bound {}; {} saved for the backward pass)",
                                        size_text(memory.arena_lower_bound), size_text(summary.all.saved_bytes));
  return table("<><", {{"memory", size_text(memory.total)},
                       {"  weights", size_text(memory.weights)},
                       {"  optimizer", size_text(memory.optimizer)},
                       {"  arena", size_text(memory.arena), arena}});
}

std::string rank_table(const TrainingPlan& plan) {
  if (!plan.forecast) return "";
  std::vector<Row> rows = {{"ranks", "stage", "weights", "optimizer", "arena", "total", "sent in a step"}};
  for (const RankGroup& group : group_ranks(*plan.forecast)) rows.push_back(cells_of(group));
  return "\n" + table("<>>>>>>", rows);
}

std::string question_list(const TrainingPlan& plan) {
  if (plan.questions.empty()) return "";
  return fmt::format("\nBefore training, {}\n", printable(OpenQuestions(plan.questions).what()));
}

Json forecast_json(const TrainingPlan::Forecast& forecast) {
  Json object = {{"ranks", Json::array()}, {"stages", Json::array()}};
  for (const auto& [data, tensor, stage, memory, sent_bytes] : forecast.ranks) {
    object["ranks"].push_back({{"data", data},
                               {"tensor", tensor},
                               {"stage", stage},
                               {"total", memory.total},
                               {"weights", memory.weights},
                               {"optimizer", memory.optimizer},
                               {"arena", memory.arena},
                               {"sent_bytes", sent_bytes}});
  }
  for (const auto& [first_layer, count, least, greatest] : forecast.stages) {
    object["stages"].push_back(
        {{"first_layer", first_layer}, {"in_flight", count}, {"least", least}, {"greatest", greatest}});
  }
  if (forecast.timeline.empty()) return object;
  object["step_seconds"] = forecast.seconds;
  object["bubble"] = forecast.bubble;
  for (const auto& [stage, work, micro_batch, start, end] : forecast.timeline) {
    object["timeline"].push_back(
        {{"stage", stage}, {"work", work}, {"micro_batch", micro_batch}, {"start", start}, {"end", end}});
  }
  return object;
}

void add_step(const TrainingPlan& plan, Json& object) {
  const PlanSummary summary(plan);
  const TrainingPlan::Memory& memory = plan.memory;
  object["batch_size"] = plan.batch_size;
  object["micro_batches"] = plan.micro_batches;
  object["batch_statistics"] = nullptr;
  if (plan.uses_batch_statistics) object["batch_statistics"] = plan.micro_batches > 1 ? "micro-batch" : "batch";
  object["precision"] = precision_name(plan.precision);
  object["arithmetic"] = precision_name(plan.arithmetic);
  object["flops"] = plan.flops;
  object["memory"] = {{"total", memory.total},
                      {"weights", memory.weights},
                      {"optimizer", memory.optimizer},
                      {"arena", memory.arena},
                      {"arena_lower_bound", memory.arena_lower_bound},
                      {"saved_activations", summary.all.saved_bytes}};
  if (memory.budget) object["memory"]["budget"] = *memory.budget;
  if (plan.forecast) object["parallel"] = forecast_json(*plan.forecast);
  object["kernels"] = summary.all.kernels;
  object["recomputed"] = {{"kernels", summary.recomputed.kernels}, {"flops", summary.recomputed.flops}};
  Json& buffers = object["largest_buffers"] = Json::array();
  for (const TrainingPlan::Buffer& buffer : largest_buffers(plan, kBuffersInJson)) {
    const TrainingPlan::Kernel& maker = plan.kernels[buffer.first];
    buffers.push_back({{"layer", owner(maker)},
                       {"role", maker.role},
                       {"type", type_text(buffer)},
                       {"bytes", buffer.bytes},
                       {"saved", buffer.is_saved},
                       {"first", buffer.first},
                       {"last", buffer.last}});
  }
  Json& work = object["work"] = Json::array();
  for (const auto& [op, layer, role, flops, bytes, launches, types, slow_path] : plan.kernels) {
    work.push_back({{"op", op},
                    {"layer", layer},
                    {"role", role},
                    {"types", types},
                    {"flops", flops},
                    {"bytes", bytes},
                    {"launches", launches},
                    {"slow_path", slow_path}});
  }
  Json& layers = object["layers"] = Json::array();
  for (const auto& [name, op, kernels, flops, saved_bytes] : summary.layers) {
    layers.push_back({{"name", name}, {"op", op}, {"kernels", kernels}, {"flops", flops}, {"saved", saved_bytes}});
  }
}

}  // namespace
}  // namespace gradloom::report

namespace gradloom {

using namespace report;

std::string to_text(const TrainingPlan& plan) {
  const PlanSummary summary(plan);
  if (!plan.blockers.empty()) return parameter_table(plan, summary) + question_list(plan);
  std::vector<Row> lines;
  for (const auto& [label, sentence] : facts(plan, summary)) lines.push_back({label, sentence});
  return fmt::format("{}\n{}\n{}\n{}\n{}{}{}", parameter_table(plan, summary), layer_table(summary), buffer_table(plan),
                     table("<<", lines), memory_table(plan.memory, summary), rank_table(plan), question_list(plan));
}

std::string to_json(const TrainingPlan& plan) {
  Json object = {{"parameters", Json::array()}, {"questions", Json::array()}, {"blockers", plan.blockers}};
  for (const auto& [text, tensors, options] : plan.questions) {
    object["questions"].push_back({{"text", text}, {"tensors", tensors}, {"options", options}});
  }
  object["layer_modes"] = {
      {"batch_norm", {{"training", plan.batch_norm.training}, {"inference", plan.batch_norm.inference}}},
      {"dropout", {{"on", plan.dropout.training}, {"off", plan.dropout.inference}}}};
  for (const auto& [name, shape, trainable, reason, split_axis, stages, aliases] : plan.parameters) {
    Json& own = object["parameters"].emplace_back(
        Json{{"name", name}, {"shape", shape}, {"trainable", trainable}, {"reason", reason}, {"aliases", aliases}});
    if (split_axis) own["split_axis"] = *split_axis;
    if (!stages.empty()) own["stages"] = stages;
  }
  if (plan.blockers.empty()) add_step(plan, object);
  // A name in a file need not be UTF-8.
  return object.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace gradloom
