#include "train/best.h"

#include <cmath>

namespace gradloom {
namespace {

template <class T>
T& scalar_in(State& state, const std::string& name) {
  const Type type = {std::is_integral_v<T> ? DType::kI64 : DType::kF64, {}};
  return *state.try_emplace(StateKey::of_run("validation/" + name), zeros(type)).first->second.data<T>();
}

void copy(const Tensor& from, Tensor& to) { std::copy_n(from.data(), from.bytes(), to.data()); }

}  // namespace

void reserve_best(const Network& network, Workspace& workspace) {
  for (const Weight& weight : network.weights()) {
    if (can_change(weight)) workspace.add_state(weight.best_key(), workspace.whole_type(weight.key()));
  }
}

BestSoFar::BestSoFar(const Network& network, State& state)
    : state_(state),
      lowest_{scalar_in<int64_t>(state_, "lowest_step"), scalar_in<double>(state_, "lowest_loss")},
      closing_{scalar_in<int64_t>(state_, "closing_step"), scalar_in<double>(state_, "closing_loss")},
      waited_(scalar_in<int64_t>(state_, "waited")) {
  for (const Weight& weight : network.weights()) {
    if (state.contains(weight.best_key())) kept_.push_back(weight);
  }
}

bool BestSoFar::is_lowest(double loss) const {
  return std::isfinite(loss) && (lowest_.step == 0 || loss < lowest_.loss);
}

void BestSoFar::add(int64_t step, double loss, bool is_regular) {
  if (is_regular) waited_ = is_lowest(loss) ? 0 : waited_ + 1;
  if (!is_lowest(loss)) return;
  const Record& record = is_regular ? lowest_ : closing_;
  record.step = step;
  record.loss = loss;
  if (!is_regular) return;
  for (const Weight& weight : kept_) copy(state_.at(weight.result_key(state_)), state_.at(weight.best_key()));
}

std::optional<TrainResult::Best> BestSoFar::finish(int64_t step) {
  if (step > 0 && closing_.step == step) return TrainResult::Best{step, closing_.loss};
  if (lowest_.step == 0) return std::nullopt;
  for (const Weight& weight : kept_) copy(state_.at(weight.best_key()), state_.at(weight.result_key(state_)));
  return TrainResult::Best{lowest_.step, lowest_.loss};
}

}  // namespace gradloom
