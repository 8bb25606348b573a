// What a plan's text and page say of a parallel run.
#pragma once

#include "gradloom/plan.h"

namespace gradloom::report {

// Ranks that follow each other in one stage, as the largest of them.
struct RankGroup {
  size_t first = 0;
  size_t last = 0;
  TrainingPlan::Forecast::Rank largest;
};

// One for each rank if there are few, and otherwise one for each stage.
std::vector<RankGroup> group_ranks(const TrainingPlan::Forecast& forecast);
// The ranks, the stage, the weights, the optimizer, the arena, the total and what is sent.
std::vector<std::string> cells_of(const RankGroup& group);

// Such as "split on axis 1, stage 0".
std::string place_text(const TrainingPlan::Parameter& parameter);
void add_parallel_facts(const TrainingPlan::Forecast& forecast,
                        std::vector<std::pair<std::string, std::string>>& lines);
// HTML, with a lane for each stage.
std::string timeline_chart(const TrainingPlan::Forecast& forecast);

}  // namespace gradloom::report
