// Saving an adapter, which for PEFT takes what is known of the model's source.

#include "gradloom/adapter.h"

#include "dataset/dataset_access.h"
#include "files/model_access.h"
#include "gradloom/files.h"
#include "network/network.h"
#include "network/peft_names.h"

namespace gradloom {
namespace {

PeftAdapter named_for_peft(const std::string& path, const Arrays& adapter, const onnx::Model& model) {
  try {
    return to_peft(adapter, model);
  } catch (const Error& error) {
    fail("cannot write {} for PEFT: {}. With a name that ends in .safetensors, the adapter is one file for gradloom",
         path, error.what());
  }
}

}  // namespace

void Model::save_adapter(const std::string& path) const {
  require(!adapter().empty(), "the model has no adapter to save; train it with LoRA first");
  Files files;
  files.reads(*this).writes_adapter("the adapter", path).check();
  if (is_one_file(path)) return write_arrays(path, adapter());
  const PeftAdapter peft = named_for_peft(path, adapter(), ModelAccess::of(*this));
  const std::shared_ptr<void> folders = files.make_folders();
  write_peft_folder(path, peft);
}

void check_adapter_names(const std::string& path, const Model& model, const Dataset& data,
                         const TrainOptions& options) {
  if (path.empty() || is_one_file(path)) return;
  const Objective objective = with_implied_loss(options.objective, data);
  check_objective(objective);
  RunOptions quiet = options.run;
  quiet.notify = {};
  quiet.dump_folder.clear();
  Workspace workspace(quiet, Workspace::Purpose::kPlanning);
  const Network network(ModelAccess::of(model), objective, options.tuning, data, quiet, workspace,
                        {.lists_questions = true});
  named_for_peft(path, network.adaptation().arrays(network.restored()), network.restored());
}

}  // namespace gradloom
