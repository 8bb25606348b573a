#include "report/html.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "gradloom/words.h"
#include "report/summary.h"

namespace gradloom::report {
namespace {

// From the bottom of the stack. Each is a class of the style sheet too.
constexpr auto kBands = std::to_array<std::string_view>(
    {"saved", "forward", "loss", "recompute", "backward", "communicate", "optimize", "schedule", "scratch"});
constexpr size_t kMaxColumns = 600;
constexpr double kHeight = 1000;

// The bytes in use while one kernel runs, or in a longer step the fullest of a run of them.
struct Column {
  size_t kernel = 0;
  std::string_view role;  // of the run's last kernel, since the fullest would nearly always be of one role
  std::array<std::int64_t, kBands.size()> bytes = {};

  std::int64_t below(size_t band) const { return std::reduce(bytes.begin(), bytes.begin() + band); }
  std::int64_t total() const { return below(kBands.size()); }
};
using Columns = std::vector<Column>;

size_t band_of(const TrainingPlan& plan, const TrainingPlan::Buffer& buffer) {
  std::string_view name = plan.kernels[buffer.first].role;
  if (buffer.is_saved) name = "saved";
  if (buffer.type.empty()) name = "scratch";
  return std::ranges::find(kBands, name) - kBands.begin();
}

Columns columns_of(const TrainingPlan& plan) {
  const size_t kernels = plan.kernels.size();
  Columns changes(kernels + 1);
  for (const TrainingPlan::Buffer& buffer : plan.buffers) {
    changes[buffer.first].bytes[band_of(plan, buffer)] += buffer.bytes;
    changes[buffer.last + 1].bytes[band_of(plan, buffer)] -= buffer.bytes;
  }
  Columns columns(std::min(kernels, kMaxColumns));
  for (Column now; now.kernel < kernels; ++now.kernel) {
    std::ranges::transform(now.bytes, changes[now.kernel].bytes, now.bytes.begin(), std::plus());
    Column& column = columns[now.kernel * columns.size() / kernels];
    if (now.total() >= column.total()) column = now;
    column.role = plan.kernels[now.kernel].role;
  }
  return columns;
}

std::string area(const Columns& columns, size_t band, double scale) {
  const auto y = [&](size_t x, size_t bands) { return kHeight - scale * static_cast<double>(columns[x].below(bands)); };
  std::string path = fmt::format("M0 {:.1f}", y(0, band));
  for (size_t x = 0; x < columns.size(); ++x) path += fmt::format("V{:.1f}h1", y(x, band + 1));
  for (size_t x = columns.size(); x-- > 0;) path += fmt::format("V{:.1f}h-1", y(x, band));
  return fmt::format(R"(<path class="{}" d="{}Z"/>)", kBands[band], path);
}

std::string describe(const TrainingPlan& plan, const Column& column) {
  const TrainingPlan::Kernel& kernel = plan.kernels[column.kernel];
  return fmt::format("{} at kernel {}: {} of <bdi>{}</bdi> ({})", size_text(column.total()), column.kernel, kernel.op,
                     escaped(owner(kernel)), kernel.role);
}

// Each column shows its figures under the pointer, and its kernel's role at its foot.
std::string column_targets(const TrainingPlan& plan, const Columns& columns) {
  std::string html;
  for (const Column& column : columns) {
    html += fmt::format(R"(<div class="{}"><span>{}</span></div>)", column.role, describe(plan, column));
  }
  return html;
}

}  // namespace

std::string escaped(const std::string& text) {
  using Json = nlohmann::json;
  const auto valid = Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
  std::string result;
  for (const char c : printable_line(valid)) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    result += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return result;
}

std::string memory_chart(const TrainingPlan& plan) {
  const Columns columns = columns_of(plan);
  if (plan.buffers.empty()) return "<p>The step needs no arena.</p>";
  const Column& peak = *std::ranges::max_element(columns, {}, &Column::total);
  const auto tick = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(peak.total() / 6 + 1)));
  const std::int64_t top = (peak.total() / tick + 1) * tick;
  std::string ticks;
  for (std::int64_t bytes = top; bytes >= 0; bytes -= tick) {
    ticks += fmt::format("<div><span>{}</span></div>", size_text(bytes));
  }
  std::string areas;
  std::string legend;
  for (size_t band = 0; band < kBands.size(); ++band) {
    const auto shows = [&](const Column& column) { return column.bytes[band] > 0 || column.role == kBands[band]; };
    if (std::ranges::none_of(columns, shows)) continue;
    areas += area(columns, band, kHeight / static_cast<double>(top));
    legend += fmt::format(R"(<li class="{0}">{0} <b>{1}</b></li>)", kBands[band],
                          peak.bytes[band] > 0 ? size_text(peak.bytes[band]) : "");
  }
  return fmt::format(
      R"(<div class="chart"><div class="ticks">{}</div>
<svg viewBox="0 0 {} {}" preserveAspectRatio="none" role="img" aria-label="Memory over the step">{}</svg>
<div class="columns">{}</div><span class="peak">Peak: {}</span></div>
<div class="axis"><span>kernel 0</span><span>the role of the running kernel</span><span>{}</span></div>
<ul class="legend"><li>At the peak:</li>{}</ul>)",
      ticks, columns.size(), kHeight, areas, column_targets(plan, columns), describe(plan, peak),
      plan.kernels.size() - 1, legend);
}

std::string timeline_chart(const TrainingPlan::Forecast& forecast) {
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
