// The bytes in use through a step, as saved values are dropped and kept again. A change costs time for the kernels
// that it touches, and not for the whole step.
#pragma once

#include <span>

#include "passes/recipes.h"

namespace gradloom {

// The bytes in use along a row of stretches of work, as a binary tree, so that any range's peak is found quickly.
class LoadTree {
 public:
  // Both count from the bytes in use at the stretch's start.
  struct Load {
    int64_t change = 0;
    int64_t peak = INT64_MIN / 4;  // that of no work at all

    Load then(const Load& next) const { return {change + next.change, std::max(peak, change + next.peak)}; }
  };

  explicit LoadTree(int size) : size_(size), loads_(2 * static_cast<size_t>(size)) {}

  void set(int index, Load load);
  Load over(int begin, int end) const;

 private:
  size_t size_;
  std::vector<Load> loads_;  // the leaves are the second half
};

// A recipe runs just before the first of the graph's own kernels that needs it. Those before one kernel run in the
// order of the forward pass, and a "work" is that kernel with those recipes.
class Footprint {
 public:
  struct Effect {
    bool helps = false;  // it lowers some work that was over the limit
    bool harms = false;  // it takes some work over the limit, or further over
  };

  // Nothing is dropped at first. The recipes must outlive this.
  explicit Footprint(const Recipes& recipes);

  // Drops those of these saved values that are kept, and keeps those that are dropped.
  Effect toggle(std::span<const ValueId> values, int64_t limit);

  bool is_dropped(ValueId value) const { return is_dropped_[value]; }
  int64_t peak() const { return peak(0, recipes_->work_count()); }
  // The most in use while a dropped value is out of memory.
  int64_t peak_without(ValueId value) const;
  // The time of the recipes that run.
  double cost() const;
  const std::vector<int>& recipes_before(int work) const { return recipes_before_[work]; }
  // How many steps have been simulated so far.
  int64_t effort() const { return effort_; }

 private:
  static constexpr int kNever = INT32_MAX;

  int64_t peak(int begin, int end) const;
  int needed_at(ValueId value) const;
  void find_ends(ValueId value, std::vector<int>& touched);
  LoadTree::Load simulate(int work);
  Effect simulate_again(const std::vector<int>& works, int64_t limit);

  const Recipes* recipes_;
  Flags is_dropped_;
  std::vector<int> work_of_;  // by step
  Ints freed_;                // by step
  // By value, the last step to read the copy that is made first, and the one that is made again.
  std::vector<std::array<int, 2>> ends_;
  std::vector<std::vector<int>> recipes_before_;  // by work
  LoadTree loads_;
  int64_t effort_ = 0;
};

}  // namespace gradloom
