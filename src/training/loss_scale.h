// Loss scaling, as graph. It follows PyTorch's GradScaler.
#pragma once

#include <map>

#include "gradloom/options.h"
#include "ops/storage.h"
#include "training/state.h"

namespace gradloom {

inline const StateKey kLossScaleKey = StateKey::of_run(kLossScaleName);
// In the state, beside the scale: how many steps in a row have overflowed, up to the last.
inline const StateKey kOverflowsKey = StateKey::of_run("loss_scale/overflows");

// Overflows in a row that end a run. By then an automatic scale has fallen from 2^16 to 2^-16, so the scale is not the
// cause.
constexpr int64_t kMostOverflows = 32;

// The one that these options ask for, if any. Fails with a UsageError on a scale that is out of range.
std::optional<LossScale> loss_scale_of(const RunOptions& options);

Value read_loss_scale(StateAccess& state);

// The state as an update sees it: if the step overflowed, each write leaves the old value.
class ScaledUpdate final : public StateAccess {
 public:
  // Unscales the gradients, and moves the scale on.
  ScaledUpdate(const LossScale& options, Value loss, std::map<std::string, Value>& gradients, StateAccess& state);

  // A bool scalar.
  Value is_finite() const { return is_finite_; }

  Value read(const StateKey& key, const Type& type) override { return state_.read(key, type); }
  void write(const StateKey& key, Value next) override;

 private:
  StateAccess& state_;
  Value is_finite_;
};

}  // namespace gradloom
