#include "onnx/restore.h"

#include "onnx/emit.h"
#include "onnx/pytorch.h"
#include "onnx/restore_steps.h"

namespace gradloom::onnx {
namespace {

std::string note_on_lost(Names lost) {
  constexpr size_t kShown = 8;
  const std::string others = lost.size() > kShown ? strf(" and {} more", lost.size() - kShown) : "";
  lost.resize(std::min(lost.size(), kShown));
  return strf(
      "the file has no tensor for these parameters of the module: {}{}; unless they are shared or unused, the exporter "
      "removed or folded them, and they do not train as in PyTorch; export with optimize=False",
      join(lost), others);
}

}  // namespace

void FreshNames::add(const GraphDef& graph) {
  for (const Port& input : graph.inputs) taken_.insert(input.name);
  for (const auto& [name, initializer] : graph.initializers) taken_.insert(name);
  for (const auto& [name, reason] : graph.unreadable_initializers) taken_.insert(name);
  for (const NodeDef& node : graph.nodes) {
    taken_.insert(node.outputs.begin(), node.outputs.end());
    for (const GraphDef* subgraph : node.subgraphs()) add(*subgraph);
  }
}

std::string FreshNames::take(const std::string& wanted) {
  std::string name = wanted;
  for (int n = 2; taken_.contains(name); ++n) name = strf("{}_{}", wanted, n);
  return *taken_.insert(name);
}

Model restore_parameters(Model model, bool split_merged, const std::function<void(const std::string&)>& notify) {
  if (model.producer == kEmittedProducer) return model;  // whose initializers are exactly its weights
  const auto report = [&](const Names& names, const char* decision, const char* remedy = "") {
    if (names.empty() || !notify) return;
    const std::string others = names.size() > 1 ? strf(" and {} more", names.size() - 1) : "";
    notify(strf("{}: '{}'{}{}", decision, names[0], others, remedy));
  };
  report(lift_subgraph_initializers(model), "initializers of subgraphs count as the model's own");
  report(lift_linear_models(model), "the coefficients of linear models count as weights");
  report(lift_constant_nodes(model), "Constant nodes count as weights, since the file has no others");
  report(restore_dropouts(model), "random masks count as Dropout nodes");
  if (split_merged) {
    report(split_merged_parameters(model), "split tensors that the exporter merged because they were equal",
           "; --keep-merged leaves them as one");
  }
  if (const Names lost = PyTorchRecord(model).lost_parameters(model); !lost.empty() && notify) {
    notify(note_on_lost(lost));
  }
  report(split_statistics(model), "gave running statistics tensors of their own");
  report(tie_copies(model), "tied weights that are stored twice, and both copies will be written");
  report(tie_batch_copies(model), "tied the rows of weights that the exporter repeated for each sample");
  return model;
}

}  // namespace gradloom::onnx
