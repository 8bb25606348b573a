// The tensors that last from one step to the next.
#pragma once

#include <map>

#include "ir/builder.h"

namespace gradloom {

// Which tensor of the state is meant.
struct StateKey {
  enum class Kind : std::uint8_t {
    kRun,        // a counter or a scalar of the whole run
    kWeight,     // a parameter, or a running statistic
    kAverage,    // a weight's moving average
    kBest,       // a weight at the lowest validation loss
    kOptimizer,  // what an update rule keeps for a weight
    kReference,  // a weight as the run began, which dpo compares with
    // The rest last for one batch that is computed in parts.
    kPart,         // where the present part stands, and what the parts count
    kTotal,        // a sum over the samples, which a model's own loss reads
    kLossSum,      // the loss of the parts so far
    kGradientSum,  // likewise a weight's gradient, on one stage
    kBefore,       // a running statistic before the batch, in case that is skipped
  };

  Kind kind = Kind::kRun;
  std::string parameter;  // that it belongs to, if any
  std::string label;      // tells it from others of its kind and parameter
  int stage = 0;

  static StateKey of_run(std::string label) { return {Kind::kRun, "", std::move(label)}; }
  static StateKey of_part(std::string label) { return {Kind::kPart, "", std::move(label)}; }

  bool outlasts_batch() const { return kind < Kind::kPart; }

  // Such as "weight/fc.bias". Checkpoints, dumps and emitted steps use these names, so they must not change.
  std::string name() const;
  // The inverse, for the kinds that outlast a batch.
  static StateKey named(const std::string& name);

  auto operator<=>(const StateKey&) const = default;
};

using State = std::map<StateKey, Tensor>;

// The steps that are done.
inline const StateKey kStep = StateKey::of_run("step");

// The state as a step's graph sees it.
class StateAccess {
 public:
  virtual ~StateAccess() = default;
  // Its value before the step. One that does not exist yet starts as zeros.
  virtual Value read(const StateKey& key, const Type& type) = 0;
  virtual void write(const StateKey& key, Value next) = 0;
};

}  // namespace gradloom
