// The pieces of a plan's page.
#pragma once

#include "gradloom/plan.h"

namespace gradloom::report {

// Any bytes as UTF-8 that stays text, in an element or in a quoted attribute.
std::string escaped(const std::string& text);

// The arena's use over the step, stacked by role.
std::string memory_chart(const TrainingPlan& plan);
// A parallel step, with a lane for each stage.
std::string timeline_chart(const TrainingPlan::Forecast& forecast);

}  // namespace gradloom::report
