#pragma once

#include "gradloom/gradloom.h"

namespace gradloom::cli {

std::string to_text(const TrainingPlan& plan);
std::string to_json(const TrainingPlan& plan);
// One page that needs no other file, and runs no script.
std::string to_html(const TrainingPlan& plan, const std::string& title);

}  // namespace gradloom::cli
