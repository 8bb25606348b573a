// The options that decide what a run computes, as a checkpoint stores them: each as JSON, under "option/" and its name.
#pragma once

#include "gradloom/train.h"

namespace gradloom {

std::map<std::string, std::string> write_settings(TrainOptions options);
// Those that are not among them keep their defaults.
TrainOptions read_settings(const std::map<std::string, std::string>& settings);

}  // namespace gradloom
