#include "gradloom/files.h"
#include "gradloom/request.h"

namespace gradloom {

void Request::read_files() {
  if (!loss_model.empty()) options.objective.loss_model = std::make_shared<Model>(loss_model);
  if (!adapter.empty()) options.tuning.lora.adapter = read_arrays(adapter);
  if (options.checkpoints.resume) data.resumed = resumed_metadata(options.checkpoints.folder);
}

}  // namespace gradloom
