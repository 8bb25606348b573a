// What the text, the JSON and the page of a plan all say.
#pragma once

#include <string_view>

#include "base/shape.h"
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

std::string shape_text(const Shape& shape);
std::string size_text(std::int64_t bytes);
std::string flops_text(double flops);
std::string_view precision_name(Precision precision);

// Labelled sentences on how the step is computed.
std::vector<std::pair<std::string, std::string>> facts(const TrainingPlan& plan, const PlanSummary& summary);

}  // namespace gradloom::report
