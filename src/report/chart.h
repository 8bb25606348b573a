#pragma once

#include "gradloom/plan.h"

namespace gradloom::report {

// The arena's use over the step, stacked by role, as HTML for the plan's page.
std::string memory_chart(const TrainingPlan& plan);

}  // namespace gradloom::report
