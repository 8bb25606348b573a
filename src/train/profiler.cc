#include "train/profiler.h"

#include <map>

#include "backends/cpu/kernels/ceilings.h"
#include "backends/cpu/kernels/parallel.h"
#include "ir/text.h"

namespace gradloom {
namespace {

constexpr int64_t kMaxEvents = 1'000'000;
constexpr size_t kMaxRows = 20;

struct Row {
  std::string label;
  double seconds = 0;
  double calls = 0;
  double flops = 0;
  double bytes = 0;
  std::string slow_path;
};

std::vector<Row> longest_rows(const Trace& trace, const Trace::Entry& step, std::string Activity::* key) {
  std::map<std::string, Row> groups;
  for (const auto& entry : trace.entries()) {
    if (&entry == &step || entry.calls == 0) continue;
    const auto calls = static_cast<double>(entry.calls);
    Row& row = groups[entry.activity.*key];
    row.label = entry.activity.*key;
    row.seconds += entry.seconds;
    row.calls += calls;
    row.flops += calls * entry.activity.flops;
    row.bytes += calls * entry.activity.bytes;
    if (key != &Activity::role && !entry.activity.slow_path.empty()) row.slow_path = entry.activity.slow_path;
  }
  std::vector<Row> rows;
  rows.reserve(groups.size());
  for (const auto& [label, row] : groups) rows.push_back(row);
  std::ranges::stable_sort(rows, std::greater(), &Row::seconds);
  // A slow path is worth a row wherever it ranks, unless it takes no time to speak of.
  const auto is_minor = [&](const Row& row) { return row.slow_path.empty() || row.seconds < 1e-3 * step.seconds; };
  if (rows.size() > kMaxRows) rows.erase(std::remove_if(rows.begin() + kMaxRows, rows.end(), is_minor), rows.end());
  return rows;
}

}  // namespace

Profiler::Profiler(const Backend& backend, bool keeps_events)
    : WrappingBackend(backend),
      trace_(keeps_events ? kMaxEvents : 0),
      step_(trace_.add({.name = "step", .role = "step"})) {}

PreparedKernel Profiler::prepare(const KernelSpec& spec) const {
  threads_ = cpu::thread_count();
  PreparedKernel prepared = inner().prepare(spec);
  const std::string role(kRoleNames[static_cast<size_t>(spec.origin.role)]);
  Activity activity = {spec.name(),        role,           spec.origin.source, spec.flops, spec.traffic,
                       prepared.slow_path, to_string(spec)};
  prepared.waits = true;
  prepared.kernel = [this, &entry = trace_.add(std::move(activity)),
                     kernel = std::move(prepared.kernel)](const Buffers& buffers) {
    const Trace::Clock::time_point start = Trace::Clock::now();
    kernel(buffers);
    finish();
    if (step_start_) trace_.record(entry, start);
  };
  return prepared;
}

void Profiler::begin_step() {
  if (++steps_ == 2) trace_.reset_counts();
  step_start_ = Trace::Clock::now();
}

void Profiler::end_step() { trace_.record(step_, *std::exchange(step_start_, std::nullopt)); }

std::string Profiler::table() const {
  if (step_.calls == 0) return "There is no profile, because no step was taken.\n";
  const auto steps = static_cast<double>(step_.calls);
  const cpu::ThreadScope threads(threads_);
  const bool has_ceilings = is_host(device());
  const double peak_flops = has_ceilings ? cpu::measure_peak_flops() : 0;
  const double peak_bytes = has_ceilings ? cpu::measure_peak_bytes() : 0;
  std::string text = strf("A step takes {:.3f} ms, the mean of {}. ", 1e3 * step_.seconds / steps, step_.calls);
  text += has_ceilings ? strf("This machine's ceilings are {:.0f} GFLOP/s, and {:.0f} GB/s beyond its caches.\n",
                              peak_flops / 1e9, peak_bytes / 1e9)
                       : "Each kernel is launched and waited for by itself, which its time includes.\n";
  const auto rate = [&](double value, double peak) {
    return strf("{:.1f} {:>7}", value / 1e9, has_ceilings ? strf("{:.0f}%", 100 * value / peak) : "");
  };
  for (const auto& [title, key] :
       {std::pair("kernel", &Activity::name), {"role", &Activity::role}, {"source", &Activity::source}}) {
    text += strf("\n{:>9} {:>6} {:>6} {:>8} {:>7} {:>6} {:>7}  {}\n", "ms", "share", "calls", "GFLOP/s", "of peak",
                 "GB/s", "of peak", title);
    for (const Row& row : longest_rows(trace_, step_, key)) {
      const double flops = row.flops / row.seconds;
      const double bytes = row.bytes / row.seconds;
      text += strf("{:9.3f} {:5.1f}% {:6.0f} {:>16} {:>14}  {}{}\n", 1e3 * row.seconds / steps,
                   100 * row.seconds / step_.seconds, row.calls / steps, flops > 0 ? rate(flops, peak_flops) : "",
                   rate(bytes, peak_bytes), row.label.empty() ? "(the step)" : row.label,
                   row.slow_path.empty() ? "" : "  SLOW PATH: " + row.slow_path);
    }
  }
  return text;
}

}  // namespace gradloom
