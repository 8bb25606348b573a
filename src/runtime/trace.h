#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace gradloom {

// What is known of a piece of work before it runs.
struct Activity {
  std::string name;
  std::string role;
  std::string source;
  double flops = 0;
  double bytes = 0;       // of its operands and results
  std::string slow_path;  // why it has no fast kernel, if it has none
  std::string kernel;     // with its types and attributes
};

// When each activity ran, on one thread.
class Trace {
 public:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    Activity activity;
    int64_t calls = 0;
    double seconds = 0;
  };

  // Entries go on counting after this many events have been kept.
  explicit Trace(int64_t max_events);

  // The reference stays good.
  Entry& add(Activity activity) { return entries_.emplace_back(Entry{std::move(activity)}); }
  const std::deque<Entry>& entries() const { return entries_; }

  // From `start` until now. Allocates nothing.
  void record(Entry& entry, Clock::time_point start);
  void reset_counts();

  // Times count from here.
  void start_clock() { origin_ = Clock::now(); }

  using Sink = std::function<void(const std::string&)>;
  // Its events in Chrome's trace JSON, as those of this rank, some at a time. Each has a comma before it.
  void print(int rank, const Sink& sink) const;
  // A file that Perfetto opens, of the events that `print` gives its sink.
  static void write(const std::string& path, const std::function<void(const Sink&)>& print);

 private:
  struct Event {
    const Activity* activity;
    Clock::time_point start;
    Clock::duration duration;
  };

  std::deque<Entry> entries_;
  std::vector<Event> events_;
  Clock::time_point origin_ = Clock::now();
};

}  // namespace gradloom
