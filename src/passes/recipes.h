// The kernels that a step may run: its own, and one for each forward value that could be computed again.
#pragma once

#include "ops/views.h"
#include "passes/recompute.h"

namespace gradloom {

struct Recipes {
  static constexpr int kNone = -1;

  // One of the graph's kernels, or the recipe that computes one result of a forward kernel alone.
  struct Step {
    const Node* node = nullptr;
    ValueIds reads;              // the roots of its operands
    ValueId recomputed = kNone;  // by a recipe
    bool is_late = false;        // it reads what has been computed again, where there is that
    int64_t made_bytes = 0;
    int64_t passing_bytes = 0;  // its scratch, and a recipe's other results
    int64_t in_place_bytes = 0;
    double cost = 0;
  };

  struct Root {
    int64_t bytes = 0;  // in the arena
    int maker = kNone;  // these are steps
    int recipe = kNone;
    std::vector<int> readers;
    bool is_saved = false;  // it has a recipe, and the backward pass reads it
  };

  // The graph must outlive this.
  Recipes(const Graph& graph, const std::vector<Work>& order);
  Recipes(const Recipes&) = delete;
  Recipes& operator=(const Recipes&) = delete;
  ~Recipes() = default;

  int work_count() const { return static_cast<int>(steps.size()) - recipe_count; }
  // Whether this step, if it runs, has `operand` computed again for it, though that is not saved.
  bool is_transient(ValueId operand, const Step& reader) const;

  std::vector<View> views;
  std::vector<Step> steps;  // the recipes, then the graph's own, each in the order of work
  int recipe_count = 0;
  std::vector<Root> roots;  // by value
  ValueIds saved;

 private:
  Step recipe(const Graph& graph, const Work& work, ValueId result);

  std::deque<Node> pruned_;
};

}  // namespace gradloom
