#include "onnx/restore.h"

#include "onnx/emit.h"
#include "onnx/restore_steps.h"

namespace gradloom::onnx {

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
  if (split_merged) {
    report(split_merged_parameters(model), "split tensors that the exporter merged because they were equal",
           "; --keep-merged leaves them as one");
  }
  report(split_statistics(model), "gave running statistics tensors of their own");
  report(tie_copies(model), "tied weights that are stored twice, and both copies will be written");
  report(tie_batch_copies(model), "tied the rows of weights that the exporter repeated for each sample");
  return model;
}

}  // namespace gradloom::onnx
