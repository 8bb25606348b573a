#include "training/schedule.h"

#include <array>
#include <numbers>

#include "ops/ops.h"
#include "training/usage.h"

namespace gradloom {
namespace {

// A step among those that follow the warm-up.
struct Position {
  const Optimizer& options;
  Value step;  // an f64 scalar
  int64_t steps;

  Value done() const { return step / static_cast<double>(steps); }
};

Value stairs(const Position& n) {
  const auto length = static_cast<double>(step_size_of(n.options, n.options.warmup + n.steps));
  return pow(gamma_of(n.options), floor(n.step / length));
}

struct Schedule {
  std::string_view name;
  Value (*factor)(const Position&);
};

constexpr auto kSchedules = std::to_array<Schedule>({
    {"constant", [](const Position& n) { return full_like(n.step, 1); }},
    {"linear", [](const Position& n) { return 1 - n.done(); }},
    {"cosine", [](const Position& n) { return 0.5 + 0.5 * cos(std::numbers::pi * n.done()); }},
    {"step", stairs},
});

const Schedule& schedule_of(const Optimizer& optimizer) {
  return row_named(kSchedules, optimizer.schedule, "schedule");
}

}  // namespace

void check_schedule(const Optimizer& optimizer) {
  require(schedule_of(optimizer).factor == stairs || (!optimizer.step_size && !optimizer.gamma),
          "--step-size and --gamma belong to --schedule step");
  require_range("--warmup", static_cast<double>(optimizer.warmup));
  require_range("--gamma", optimizer.gamma.value_or(0));
  const int64_t step_size = optimizer.step_size.value_or(1);
  require(step_size > 0, "--step-size is {}; expected at least 1", step_size);
}

Value rate_factor(const Optimizer& optimizer, Value step, int64_t steps) {
  const Builder::Scope scope(step.builder(), {.role = Role::kSchedule});
  const auto warmup = static_cast<double>(optimizer.warmup);
  const Value now = convert(step, DType::kF64);
  const Value factor =
      schedule_of(optimizer).factor({optimizer, now - warmup, std::max<int64_t>(steps - optimizer.warmup, 1)});
  if (warmup == 0) return factor;
  const Value rising = now / warmup;
  return select(now < warmup, rising, factor);
}

int64_t step_size_of(const Optimizer& optimizer, int64_t steps) {
  return optimizer.step_size.value_or(ceil_div(std::max<int64_t>(steps - optimizer.warmup, 1), 3));
}

bool depends_on_length(const Optimizer& optimizer) {
  return optimizer.schedule != "constant" && !(optimizer.schedule == "step" && optimizer.step_size);
}

}  // namespace gradloom
