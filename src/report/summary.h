// What the text, the JSON and the page of a plan all say.
#pragma once

#include <string_view>

#include "base/shape.h"
#include "base/units.h"
#include "gradloom/plan.h"

namespace gradloom::report {

// The kernels that work for one node of the model, or for a part of the step that belongs to none.
struct Layer {
  std::string name;
  std::string op;  // of its first kernel with flops, or failing that of its first
  std::int64_t kernels = 0;
  double flops = 0;
  std::int64_t saved_bytes = 0;
};

struct PlanSummary {
  explicit PlanSummary(const TrainingPlan& plan);

  std::vector<Layer> layers;  // in the order in which they start
  Layer all;
  Layer recomputed;
  std::int64_t numbers = 0;  // in the parameters
  std::int64_t trained_numbers = 0;
};

// What it works for, or failing that its role.
const std::string& owner(const TrainingPlan::Kernel& kernel);
// The `count` layers with the most work, or the most saved bytes among equals.
std::vector<Layer> heaviest(std::vector<Layer> layers, size_t count);
// Scratch is never alive beside other scratch, so only the largest is among them.
std::vector<TrainingPlan::Buffer> largest_buffers(const TrainingPlan& plan, size_t count);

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

// Its type, or "scratch".
std::string type_text(const TrainingPlan::Buffer& buffer);
// Such as "split on axis 1, stage 0".
std::string place_text(const TrainingPlan::Parameter& parameter);
std::string time_text(double seconds);
std::string_view precision_name(Precision precision);

// Labelled sentences on how the step is computed.
std::vector<std::pair<std::string, std::string>> facts(const TrainingPlan& plan, const PlanSummary& summary);

}  // namespace gradloom::report
