#include "report/ranks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "report/summary.h"

namespace gradloom::report {
namespace {

using Forecast = TrainingPlan::Forecast;

constexpr size_t kMostRanksListed = 16;

std::string time_text(double seconds) {
  return seconds < 0.999 ? fmt::format("{:.3g} ms", 1e3 * seconds) : fmt::format("{:.2f} s", seconds);
}

}  // namespace

std::vector<RankGroup> group_ranks(const Forecast& forecast) {
  std::vector<RankGroup> groups;
  for (size_t index = 0; index < forecast.ranks.size(); ++index) {
    const Forecast::Rank& rank = forecast.ranks[index];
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
  if (!parameter.stages.empty()) parts.push_back(fmt::format("stage {}", fmt::join(parameter.stages, " and ")));
  return fmt::format("{}", fmt::join(parts, ", "));
}

void add_parallel_facts(const Forecast& forecast, std::vector<std::pair<std::string, std::string>>& lines) {
  const Forecast::Rank& last = forecast.ranks.back();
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

std::string timeline_chart(const Forecast& forecast) {
  std::vector<std::string> lanes(forecast.ranks.back().stage + 1);
  std::set<std::string> seen;
  std::string legend;
  for (const auto& [stage, work, micro_batch, start, end] : forecast.timeline) {
    const bool is_numbered = work == "forward" || work == "backward" || work == "weight gradients";
    lanes[stage] += fmt::format(R"(<div class="{0}" style="left:{1:.3f}%;width:{2:.3f}%" title="{0}: {3}">{4}</div>)",
                                work, 100 * start / forecast.seconds, 100 * (end - start) / forecast.seconds,
                                time_text(end - start), is_numbered ? std::to_string(micro_batch) : "");
    if (seen.insert(work).second) legend += fmt::format(R"(<li class="{0}">{0}</li>)", work);
  }
  std::string html;
  for (size_t stage = 0; stage < lanes.size(); ++stage) {
    html += fmt::format("<div class=\"lane\"><span>stage {}</span>{}</div>\n", stage, lanes[stage]);
  }
  return html + fmt::format(R"(<div class="axis"><span>0</span><span>{}</span></div><ul class="legend">{}</ul>)",
                            time_text(forecast.seconds), legend);
}

}  // namespace gradloom::report
