#include "runtime/trace.h"

#include <nlohmann/json.hpp>

#include "base/os/atomic_file.h"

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

void Trace::print(int rank, const Sink& sink) const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  constexpr size_t kBufferBytes = 1 << 20;
  std::string text;
  for (const auto& [activity, start, duration] : events_) {
    const nlohmann::json event = {
        {"name", activity->name},
        {"cat", activity->role},
        {"ph", "X"},
        {"pid", rank},
        {"tid", 0},
        {"ts", Microseconds(start - origin_).count()},
        {"dur", Microseconds(duration).count()},
        {"args",
         {{"source", activity->source},
          {"kernel", activity->kernel},
          {"flops", activity->flops},
          {"bytes", activity->bytes}}},
    };
    // A model's names need not be UTF-8.
    text += ",\n" + event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    if (text.size() > kBufferBytes) sink(std::exchange(text, ""));
  }
  if (!text.empty()) sink(text);
}

void Trace::write(const std::string& path, const std::function<void(const Sink&)>& print) {
  AtomicFile file(path);
  file.write(R"({"traceEvents": [)");
  size_t skipped = 1;  // the first comma
  print([&](std::string_view text) { file.write(text.substr(std::exchange(skipped, 0))); });
  file.write("\n]}\n");
  file.commit();
}

}  // namespace gradloom
