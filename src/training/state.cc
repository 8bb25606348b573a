#include "training/state.h"

namespace gradloom {

std::string StateKey::name() const {
  switch (kind) {
    case Kind::kRun: return label;
    case Kind::kWeight: return "weight/" + parameter;
    case Kind::kAverage: return "average/" + parameter;
    case Kind::kBest: return "best/" + parameter;
    case Kind::kOptimizer: return label + "/" + parameter;
    case Kind::kReference: return "reference/" + parameter;
    case Kind::kPart: return "batch/" + label;
    case Kind::kTotal: return "batch/total/" + label;
    case Kind::kLossSum: return "batch/loss";
    case Kind::kGradientSum: return strf("batch/gradient/{}/{}", stage, parameter);
    case Kind::kBefore: return "batch/before/" + parameter;
  }
  return "";
}

StateKey StateKey::named(const std::string& name) {
  const size_t slash = name.find('/');
  const std::string first = name.substr(0, slash);
  if (slash == std::string::npos || first == "loss_scale" || first == "validation") return of_run(name);
  const std::string parameter = name.substr(slash + 1);
  for (const Kind kind : {Kind::kWeight, Kind::kAverage, Kind::kBest, Kind::kReference}) {
    if (StateKey key = {kind, parameter}; key.name() == name) return key;
  }
  return {Kind::kOptimizer, parameter, first};
}

}  // namespace gradloom
