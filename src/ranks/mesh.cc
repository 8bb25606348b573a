// The parallel options.
#include "ranks/arrangement.h"

namespace gradloom {
namespace {

constexpr int64_t kMaxRanks = 65536;

}  // namespace

Mesh mesh_of(const Parallel& options) {
  const Mesh mesh = {options.data, options.tensor, options.pipeline};
  const double ranks = 1.0 * options.data * options.tensor * options.pipeline;
  require(std::ranges::min(mesh) >= 1 && ranks <= kMaxRanks,
          "the layout is data={},tensor={},pipeline={}; expected at least 1 of each, and at most {} ranks",
          options.data, options.tensor, options.pipeline, kMaxRanks);
  require(options.zero >= 0 && options.zero <= 3, "--zero is {}; expected 0, 1, 2 or 3", options.zero);
  require(options.splits.empty() || options.tensor > 1, "--split needs tensor ranks; give --parallel tensor=T");
  for (const std::string& split : options.splits) {
    require(split.find('=') != std::string::npos, "--split is '{}'; expected GLOB=AXIS or GLOB=none", split);
  }
  require(options.stage_starts.empty() || std::ssize(options.stage_starts) + 1 == options.pipeline,
          "--stage-start is given {} times, which needs pipeline={}, but the layout has pipeline={}",
          options.stage_starts.size(), options.stage_starts.size() + 1, options.pipeline);
  require(options.schedule == "1f1b" || options.schedule == "gpipe",
          "the pipeline's schedule is '{}'; expected 1f1b or gpipe", options.schedule);
  require(options.in_flight.value_or(1) >= 1, "--in-flight is {}; expected at least 1", options.in_flight.value_or(1));
  require(options.timeout > 0 && options.timeout <= 1e9, "--timeout is {}; expected some seconds", options.timeout);
  require(options.link_speed.value_or(1) > 0, "--link-speed must be above 0");
  return mesh;
}

}  // namespace gradloom
