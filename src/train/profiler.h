#pragma once

#include "plan/backend.h"
#include "runtime/trace.h"

namespace gradloom {

// A back end that times another's kernels, so that a run without it pays nothing.
class Profiler final : public WrappingBackend {
 public:
  Profiler(const Backend& backend, bool keeps_events);

  PreparedKernel prepare(const KernelSpec& spec) const override;

  // Only the kernels between these two count. The first step touches its memory for the first time, so the table
  // leaves it out unless it is the only one.
  void begin_step();
  void end_step();

  Trace& trace() { return trace_; }
  // Time by kernel, by role and by source node, beside this machine's ceilings, which it measures.
  std::string table() const;

 private:
  mutable Trace trace_;
  Trace::Entry& step_;
  std::optional<Trace::Clock::time_point> step_start_;
  int64_t steps_ = 0;
  mutable int threads_ = 1;  // that the kernels were prepared for
};

}  // namespace gradloom
