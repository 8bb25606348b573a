#include "train/best.h"

#include <cmath>

namespace gradloom {
namespace {

// No program reads these, so they stay on the host.
template <class T>
T& scalar_in(Workspace& workspace, const std::string& name) {
  const StateKey key = StateKey::of_run("validation/" + name);
  workspace.add_state(key, {std::is_integral_v<T> ? DType::kI64 : DType::kF64, {}});
  return *workspace.change(key).data<T>();
}

}  // namespace

void reserve_best(const Network& network, Workspace& workspace) {
  for (const Weight& weight : network.weights()) {
    if (can_change(weight)) workspace.add_state(weight.best_key(), workspace.whole_type(weight.key()));
  }
}

BestSoFar::BestSoFar(const Network& network, Workspace& workspace)
    : workspace_(workspace),
      lowest_{scalar_in<int64_t>(workspace, "lowest_step"), scalar_in<double>(workspace, "lowest_loss")},
      closing_{scalar_in<int64_t>(workspace, "closing_step"), scalar_in<double>(workspace, "closing_loss")},
      waited_(scalar_in<int64_t>(workspace, "waited")) {
  for (const Weight& weight : network.weights()) {
    if (workspace.declared().contains(weight.best_key())) kept_.push_back(weight);
  }
}

void BestSoFar::copy(const StateKey& from, const StateKey& to) {
  const Tensor& source = workspace_.read(from);
  std::copy_n(source.data(), source.bytes(), workspace_.change(to).data());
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
  for (const Weight& weight : kept_) copy(weight.result_key(workspace_.declared()), weight.best_key());
}

std::optional<TrainResult::Best> BestSoFar::finish(int64_t step) {
  if (step > 0 && closing_.step == step) return TrainResult::Best{step, closing_.loss};
  if (lowest_.step == 0) return std::nullopt;
  for (const Weight& weight : kept_) copy(weight.best_key(), weight.result_key(workspace_.declared()));
  return TrainResult::Best{lowest_.step, lowest_.loss};
}

}  // namespace gradloom
