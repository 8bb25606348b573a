#include "plan_report.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "plan_summary.h"
#include "terminal.h"

namespace gradloom::cli {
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
  for (const auto& [name, shape, trainable, reason] : plan.parameters) {
    rows.push_back({name, shape_text(shape), trainable ? "yes" : "no", reason});
  }
  return table("<<<<", rows) + fmt::format("\n{} of {} numbers train\n", summary.trained_numbers, summary.numbers);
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
    rows.push_back({owner(maker), buffer.type.empty() ? "scratch" : buffer.type, size_text(buffer.bytes),
                    maker.role + (buffer.is_saved ? ", saved" : "")});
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
  object["kernels"] = summary.all.kernels;
  object["recomputed"] = {{"kernels", summary.recomputed.kernels}, {"flops", summary.recomputed.flops}};
  Json& buffers = object["largest_buffers"] = Json::array();
  for (const TrainingPlan::Buffer& buffer : largest_buffers(plan, kBuffersInJson)) {
    const TrainingPlan::Kernel& maker = plan.kernels[buffer.first];
    buffers.push_back({{"layer", owner(maker)},
                       {"role", maker.role},
                       {"type", buffer.type.empty() ? "scratch" : buffer.type},
                       {"bytes", buffer.bytes},
                       {"saved", buffer.is_saved},
                       {"first", buffer.first},
                       {"last", buffer.last}});
  }
  Json& layers = object["layers"] = Json::array();
  for (const auto& [name, op, kernels, flops, saved_bytes] : summary.layers) {
    layers.push_back({{"name", name}, {"op", op}, {"kernels", kernels}, {"flops", flops}, {"saved", saved_bytes}});
  }
}

}  // namespace

std::string to_text(const TrainingPlan& plan) {
  const PlanSummary summary(plan);
  if (!plan.blockers.empty()) return parameter_table(plan, summary);
  std::vector<Row> lines;
  for (const auto& [label, sentence] : facts(plan, summary)) lines.push_back({label, sentence});
  return fmt::format("{}\n{}\n{}\n{}\n{}", parameter_table(plan, summary), layer_table(summary), buffer_table(plan),
                     table("<<", lines), memory_table(plan.memory, summary));
}

std::string to_json(const TrainingPlan& plan) {
  Json object = {{"parameters", Json::array()}, {"blockers", plan.blockers}};
  for (const auto& [name, shape, trainable, reason] : plan.parameters) {
    object["parameters"].push_back({{"name", name}, {"shape", shape}, {"trainable", trainable}, {"reason", reason}});
  }
  if (plan.blockers.empty()) add_step(plan, object);
  // A name in a file need not be UTF-8.
  return object.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace gradloom::cli
