#include "runtime/trace.h"

#include <nlohmann/json.hpp>

#include "base/atomic_file.h"

namespace gradloom {

Trace::Trace(int64_t max_events) { events_.reserve(max_events); }

void Trace::record(Entry& entry, Clock::time_point start) {
  const Clock::duration duration = Clock::now() - start;
  ++entry.calls;
  entry.seconds += std::chrono::duration<double>(duration).count();
  if (events_.size() < events_.capacity()) events_.push_back({&entry.activity, start, duration});
}

void Trace::reset_counts() {
  for (Entry& entry : entries_) {
    entry.calls = 0;
    entry.seconds = 0;
  }
}

void Trace::write(const std::string& path) const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  constexpr size_t kBufferBytes = 1 << 20;
  AtomicFile file(path);
  std::string text = R"({"traceEvents": [)";
  const char* separator = "\n";
  for (const auto& [activity, start, duration] : events_) {
    const nlohmann::json event = {
        {"name", activity->name},
        {"cat", activity->role},
        {"ph", "X"},
        {"pid", 0},
        {"tid", 0},
        {"ts", Microseconds(start - origin_).count()},
        {"dur", Microseconds(duration).count()},
        {"args", {{"source", activity->source}, {"flops", activity->flops}, {"bytes", activity->bytes}}},
    };
    // A model's names need not be UTF-8.
    text += std::exchange(separator, ",\n") + event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    if (text.size() > kBufferBytes) file.write(std::exchange(text, ""));
  }
  file.write(text + "\n]}\n");
  file.commit();
}

}  // namespace gradloom
