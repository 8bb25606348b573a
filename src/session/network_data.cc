// Fitting a data set to a network.
#include "session/dataset_access.h"
#include "session/network.h"

namespace gradloom {

using onnx::has;
using onnx::Port;

Feed Network::feed(const Dataset& data, bool is_whole) const {
  const Arrays& arrays = DatasetAccess::of(data);
  Arrays numbered = arrays;
  for (const auto& [name, own] : labels_) {
    if (!own.known.empty() && arrays.contains(name)) {
      numbered[name] = number_labels(name, arrays.at(name), own.known, own.ignored);
    }
  }
  Feed feed(ports_, numbered, is_whole);
  for (const auto& [name, array] : arrays) {
    check(has(onnx::names_of(model_.graph.inputs), name) == has(onnx::names_of(restored_.graph.inputs), name),
          "it has the array '{}', which the training data lacks; give it in both or in neither", name);
    const bool is_known = name == "target" || has(onnx::names_of(chain(ports_, model_.graph.inputs)), name);
    if (!is_known) notify(strf("the array '{}' is not used: the model has no such input", name));
  }
  return feed;
}

void Network::inspect_labels(const Feed& feed) const {
  for (const Loss& loss : losses_) {
    if (loss.kind != "cross-entropy" && loss.kind != "nll") continue;
    const auto port = std::ranges::find(ports_, loss.target, &Port::name) - ports_.begin();
    if (holds_only(feed.array(port), loss.ignore_index)) {
      notify(strf("every label in '{}' is the ignored one, so its loss is 0 and gives no gradient", loss.target));
    }
  }
}

}  // namespace gradloom
