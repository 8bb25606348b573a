#pragma once

#include <string>

#include "gradloom/train.h"

namespace gradloom {

/// Fails if the model, once it is trained with these options, could not give `Model::save_adapter` the names that PEFT
/// needs. A path that names one file needs none.
GRADLOOM_API void check_adapter_names(const std::string& path, const Model& model, const Dataset& data,
                                      const TrainOptions& options);

}  // namespace gradloom
