#include "training/loss_scale.h"

#include <cfloat>

#include "ops/ops.h"

namespace gradloom {
namespace {

constexpr double kGrowthInterval = 2000;
const StateKey kCleanStepsKey = StateKey::of_run("loss_scale/clean_steps");

// 0 if every element is finite, and otherwise NaN.
Value poison_of(Value x) { return convert(sum_all(x - x), DType::kF32); }

void adjust_scale(Value scale, Value is_finite, StateAccess& state) {
  const Value clean_steps = select(is_finite, state.read(kCleanStepsKey, {DType::kI64, {}}) + 1, 0);
  const Value grows = equal(clean_steps, kGrowthInterval);
  const Value doubled = scale * 2;
  state.write(kLossScaleKey, select(is_finite, select(grows & (doubled <= FLT_MAX), doubled, scale), scale * 0.5));
  state.write(kCleanStepsKey, select(grows, 0, clean_steps));
}

}  // namespace

std::optional<LossScale> loss_scale_of(const RunOptions& options) {
  if (!options.loss_scale) return options.precision == Precision::kFp16 ? std::optional(LossScale()) : std::nullopt;
  const double initial = options.loss_scale->initial;
  const bool is_in_range = initial >= FLT_MIN && initial <= FLT_MAX;
  if (!is_in_range) throw UsageError(strf("the loss scale is {}; expected a positive number that f32 holds", initial));
  return options.loss_scale;
}

Value read_loss_scale(StateAccess& state) { return state.read(kLossScaleKey, {DType::kF32, {}}); }

ScaledUpdate::ScaledUpdate(const LossScale& options, Value loss, std::map<std::string, Value>& gradients,
                           StateAccess& state)
    : state_(state) {
  const Builder::Scope scope(loss.builder(), {.role = Role::kOptimize, .source = "loss scale"});
  const Value scale = read_loss_scale(state);
  const Value inverse = 1 / scale;
  Value poison = poison_of(loss) + poison_of(inverse);
  for (auto& [name, gradient] : gradients) {
    poison = poison + poison_of(gradient);
    gradient = gradient * convert(inverse, gradient.dtype());
  }
  is_finite_ = equal(poison, 0);
  state.write(kOverflowsKey, select(is_finite_, 0, state.read(kOverflowsKey, {DType::kI64, {}}) + 1));
  if (options.is_automatic) adjust_scale(scale, is_finite_, state);
}

void ScaledUpdate::write(const StateKey& key, Value next) {
  const Builder::Scope scope(next.builder(), {.role = Role::kOptimize, .source = next.builder().origin().source});
  state_.write(key, select(is_finite_, next, state_.read(key, next.type())));
}

}  // namespace gradloom
