#include "onnx/evidence/restore.h"

#include "onnx/evidence/pytorch.h"
#include "onnx/evidence/record.h"
#include "onnx/evidence/restore_steps.h"

namespace gradloom::onnx {

Model restore_parameters(Model model, const Tuning& tuning, Inquiry& inquiry, const Precedent& precedent) {
  const auto report = [&](const Names& names, const char* decision, const char* remedy = "") {
    if (!names.empty()) inquiry.notify(strf("{}: {}{}", decision, list_names(names, 1), remedy));
  };
  // In a file that gradloom emitted or exported, each parameter is one initializer already.
  if (model.producer != kEmittedProducer && !Record(model).is_whole) {
    report(lift_subgraph_initializers(model), "initializers of subgraphs count as the model's own");
    report(lift_linear_models(model), "the coefficients of linear models count as weights");
    report(lift_constant_nodes(model), "the file keeps its weights in Constant nodes");
    report(lift_function_constants(model), "the file keeps weights inside its functions");
    restore_dropouts(model, inquiry,
                     precedent && tuning.dropout == LayerMode::kAuto ? LayerMode::kAsExported : tuning.dropout);
    Sharing sharing(tuning, precedent, inquiry);
    if (!tuning.keep_merged || PyTorchRecord(model).empty()) {
      report(split_merged_parameters(model, sharing), "split tensors that the exporter merged because they were equal",
             "; --keep-merged leaves them as one");
    }
    report(restore_zero_biases(model), "put back biases that the exporter removed for being zero");
    if (const Names lost = PyTorchRecord(model).lost_parameters(model); !lost.empty()) {
      inquiry.notify(
          strf("the file has no tensor for these parameters of the module: {}; unless they are shared or "
               "unused, the exporter folded them into others, and gradloom.export would keep them",
               list_names(lost, 8)));
    }
    report(split_statistics(model), "gave running statistics tensors of their own");
    report(tie_copies(model, sharing), "tied weights that are stored twice, and both copies will be written");
    report(tie_batch_copies(model, precedent), "tied the rows of weights that the exporter repeated for each sample");
    sharing.ask(model);
  }
  split_every_use(model, tuning.untie);
  for (const auto& [first, second] : tuning.tie) tie_pair(model, first, second);
  return model;
}

}  // namespace gradloom::onnx
