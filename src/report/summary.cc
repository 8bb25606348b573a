#include "report/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace gradloom::report {
namespace {

using Kernel = TrainingPlan::Kernel;

constexpr size_t kMostRanksListed = 16;

// The optimizer's kernels work for parameters, which are no layers.
const std::string& layer_name(const Kernel& kernel) { return kernel.role == "optimize" ? kernel.role : owner(kernel); }

void add(const Kernel& kernel, Layer& layer) {
  if (layer.kernels++ == 0 || (layer.flops == 0 && kernel.flops > 0)) layer.op = kernel.op;
  layer.flops += kernel.flops;
}

std::string precision_text(const TrainingPlan& plan) {
  const std::string_view name = precision_name(plan.precision);
  if (plan.precision == Precision::kFp32) return std::string(name);
  if (plan.arithmetic == plan.precision) return fmt::format("{0}, with the hardware's {0} arithmetic", name);
  return fmt::format("{0}, stored in 16 bits and computed in fp32: no {0} arithmetic is used on this hardware", name);
}

std::string batch_text(const TrainingPlan& plan) {
  std::string samples = fmt::format("{} sample{}", plan.batch_size, plan.batch_size == 1 ? "" : "s");
  if (plan.micro_batches == 1) return samples;
  return fmt::format("{} in {} micro-batches{}", samples, plan.micro_batches,
                     plan.uses_batch_statistics ? "; batch statistics are those of each micro-batch" : "");
}

void add_parallel_facts(const TrainingPlan::Forecast& forecast,
                        std::vector<std::pair<std::string, std::string>>& lines) {
  const TrainingPlan::Forecast::Rank& last = forecast.ranks.back();
  lines.emplace_back("ranks", fmt::format("{}, as data={},tensor={},pipeline={}", forecast.ranks.size(), last.data + 1,
                                          last.tensor + 1, last.stage + 1));
  for (size_t index = 0; index < forecast.stages.size(); ++index) {
    const auto& [first_layer, count, least, greatest] = forecast.stages[index];
    lines.emplace_back(
        fmt::format("stage {}", index),
        fmt::format("from {}; micro-batches held: {} (least {}, greatest {})", first_layer, count, least, greatest));
  }
  if (forecast.timeline.empty()) return;
  lines.emplace_back("forecast", fmt::format("{} a step, with ranks idle for {:.0f}% of it",
                                             time_text(forecast.seconds), 100 * forecast.bubble));
}

}  // namespace

PlanSummary::PlanSummary(const TrainingPlan& plan) {
  std::map<std::string_view, size_t> positions;
  for (const Kernel& kernel : plan.kernels) {
    const auto [entry, is_new] = positions.emplace(layer_name(kernel), layers.size());
    if (is_new) layers.push_back({.name = layer_name(kernel)});
    add(kernel, layers[entry->second]);
    add(kernel, all);
    if (kernel.role == "recompute") add(kernel, recomputed);
  }
  for (const TrainingPlan::Buffer& buffer : plan.buffers) {
    if (!buffer.is_saved) continue;
    layers[positions.at(layer_name(plan.kernels[buffer.first]))].saved_bytes += buffer.bytes;
    all.saved_bytes += buffer.bytes;
  }
  for (const TrainingPlan::Parameter& parameter : plan.parameters) {
    numbers += element_count(parameter.shape);
    if (parameter.trainable) trained_numbers += element_count(parameter.shape);
  }
}

const std::string& owner(const Kernel& kernel) { return kernel.layer.empty() ? kernel.role : kernel.layer; }

std::vector<Layer> heaviest(std::vector<Layer> layers, size_t count) {
  std::ranges::stable_sort(layers, std::greater(),
                           [](const Layer& layer) { return std::pair(layer.flops, layer.saved_bytes); });
  layers.resize(std::min(count, layers.size()));
  return layers;
}

std::vector<TrainingPlan::Buffer> largest_buffers(const TrainingPlan& plan, size_t count) {
  std::vector<TrainingPlan::Buffer> largest;
  bool has_scratch = false;
  for (const TrainingPlan::Buffer& buffer : plan.buffers) {
    if (largest.size() == count) break;
    if (!buffer.type.empty() || !std::exchange(has_scratch, true)) largest.push_back(buffer);
  }
  return largest;
}

std::vector<RankGroup> group_ranks(const TrainingPlan::Forecast& forecast) {
  std::vector<RankGroup> groups;
  for (size_t index = 0; index < forecast.ranks.size(); ++index) {
    const auto& rank = forecast.ranks[index];
    const bool joins =
        forecast.ranks.size() > kMostRanksListed && index > 0 && groups.back().largest.stage == rank.stage;
    RankGroup& group = joins ? groups.back() : groups.emplace_back(RankGroup{index, index, rank});
    group.last = index;
    if (rank.memory.total > group.largest.memory.total) group.largest = rank;
  }
  return groups;
}

std::vector<std::string> cells_of(const RankGroup& group) {
  const TrainingPlan::Memory& memory = group.largest.memory;
  return {group.first == group.last ? std::to_string(group.first) : fmt::format("{} to {}", group.first, group.last),
          std::to_string(group.largest.stage),
          size_text(memory.weights),
          size_text(memory.optimizer),
          size_text(memory.arena),
          size_text(memory.total),
          size_text(group.largest.sent_bytes)};
}

std::string place_text(const TrainingPlan::Parameter& parameter) {
  std::vector<std::string> parts;
  if (parameter.split_axis) parts.push_back(fmt::format("split on axis {}", *parameter.split_axis));
  if (!parameter.stages.empty()) parts.push_back(fmt::format("stage {}", join(parameter.stages, " and ")));
  return join(parts);
}

std::string type_text(const TrainingPlan::Buffer& buffer) { return buffer.type.empty() ? "scratch" : buffer.type; }

std::string time_text(double seconds) {
  return seconds < 0.999 ? fmt::format("{:.3g} ms", 1e3 * seconds) : fmt::format("{:.2f} s", seconds);
}

std::string_view precision_name(Precision precision) {
  if (precision == Precision::kFp32) return "fp32";
  return precision == Precision::kBf16 ? "bf16" : "fp16";
}

std::vector<std::pair<std::string, std::string>> facts(const TrainingPlan& plan, const PlanSummary& summary) {
  std::vector<std::pair<std::string, std::string>> lines = {
      {"precision", precision_text(plan)},
      {"batch", batch_text(plan)},
      {"work", fmt::format("{} for each batch", flops_text(plan.flops))}};
  if (plan.forecast) add_parallel_facts(*plan.forecast, lines);
  if (plan.memory.budget) lines.emplace_back("budget", size_text(*plan.memory.budget));
  if (plan.memory.budget || summary.recomputed.kernels > 0) {
    lines.emplace_back("recomputed",
                       fmt::format("{} of {} kernels, {} of {}{}", summary.recomputed.kernels, summary.all.kernels,
                                   flops_text(summary.recomputed.flops), flops_text(summary.all.flops),
                                   plan.micro_batches > 1 ? " in each micro-batch" : ""));
  }
  return lines;
}

}  // namespace gradloom::report
