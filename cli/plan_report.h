#pragma once

#include "gradloom/gradloom.h"

namespace gradloom::cli {

std::string to_text(const TrainingPlan& plan);
std::string to_json(const TrainingPlan& plan);

}  // namespace gradloom::cli
