// The options that decide a run's result, as a checkpoint stores them.
#pragma once

#include "gradloom/train.h"

namespace gradloom {

// JSON, under keys such as "option/--lr".
using StoredOptions = std::map<std::string, std::string>;

StoredOptions store_options(const TrainOptions& options);
// What is not stored keeps its default.
TrainOptions restore_options(const StoredOptions& stored);

}  // namespace gradloom
