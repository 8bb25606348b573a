#include "passes/footprint.h"

#include <set>

namespace gradloom {
namespace {

void sort_distinct(std::vector<int>& items) {
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
}

}  // namespace

void LoadTree::set(int index, Load load) {
  size_t at = size_ + index;
  loads_[at] = load;
  for (at /= 2; at > 0; at /= 2) loads_[at] = loads_[2 * at].then(loads_[2 * at + 1]);
}

LoadTree::Load LoadTree::over(int begin, int end) const {
  Load left;
  Load right;
  for (size_t low = size_ + begin, high = size_ + end; low < high; low /= 2, high /= 2) {
    if (low % 2 == 1) left = left.then(loads_[low++]);
    if (high % 2 == 1) right = loads_[--high].then(right);
  }
  return left.then(right);
}

Footprint::Footprint(const Recipes& recipes)
    : recipes_(&recipes),
      is_dropped_(recipes.roots.size()),
      work_of_(recipes.recipe_count, kNever),
      freed_(recipes.steps.size()),
      ends_(recipes.roots.size(), {Recipes::kNone, Recipes::kNone}),
      recipes_before_(recipes.work_count()),
      loads_(recipes.work_count()) {
  for (int work = 0; work < recipes.work_count(); ++work) work_of_.push_back(work);
  std::vector<int> touched;
  for (ValueId value = 0; value < std::ssize(ends_); ++value) find_ends(value, touched);
  for (int work = 0; work < recipes.work_count(); ++work) loads_.set(work, simulate(work));
}

Footprint::Effect Footprint::toggle(std::span<const ValueId> values, int64_t limit) {
  std::vector<int> touched;  // works
  ValueIds disturbed;
  // The last first, since a recipe's place follows from those of its readers.
  std::set<int, std::greater<>> pending;
  for (const ValueId value : values) {
    is_dropped_[value].flip();
    pending.insert(recipes_->roots[value].recipe);
  }
  while (!pending.empty()) {
    const int recipe = pending.extract(pending.begin()).value();
    const Recipes::Step& step = recipes_->steps[recipe];
    const int work = needed_at(step.recomputed);
    const int before = std::exchange(work_of_[recipe], work);
    if (work == before) continue;
    if (work != kNever) recipes_before_[work].push_back(recipe);
    touched.insert(touched.end(), {before, work});
    disturbed.push_back(step.recomputed);
    for (const ValueId operand : step.reads) {
      disturbed.push_back(operand);
      if (recipes_->roots[operand].recipe != Recipes::kNone) pending.insert(recipes_->roots[operand].recipe);
    }
  }
  sort_distinct(disturbed);
  for (const ValueId value : disturbed) find_ends(value, touched);
  std::erase(touched, kNever);
  sort_distinct(touched);
  return simulate_again(touched, limit);
}

int64_t Footprint::peak_without(ValueId value) const {
  const int freed_at = ends_[value][0];
  return freed_at == Recipes::kNone ? 0 : peak(work_of_[freed_at] + 1, work_of_[recipes_->roots[value].recipe]);
}

double Footprint::cost() const {
  double total = 0;
  for (int recipe = 0; recipe < recipes_->recipe_count; ++recipe) {
    if (work_of_[recipe] != kNever) total += recipes_->steps[recipe].cost;
  }
  return total;
}

int64_t Footprint::peak(int begin, int end) const {
  return begin < end ? loads_.over(0, begin).change + loads_.over(begin, end).peak : 0;
}

int Footprint::needed_at(ValueId value) const {
  int work = kNever;
  for (const int reader : recipes_->roots[value].readers) {
    const Recipes::Step& step = recipes_->steps[reader];
    if (is_dropped_[value] ? step.is_late : recipes_->is_transient(value, step))
      work = std::min(work, work_of_[reader]);
  }
  return work;
}

void Footprint::find_ends(ValueId value, std::vector<int>& touched) {
  const Recipes::Root& root = recipes_->roots[value];
  if (root.bytes == 0) return;
  const int again_at = root.recipe == Recipes::kNone ? kNever : work_of_[root.recipe];
  std::array ends = {root.maker, again_at == kNever ? Recipes::kNone : root.recipe};
  for (const int reader : root.readers) {
    if (work_of_[reader] == kNever) continue;
    int& end = ends[recipes_->steps[reader].is_late && again_at <= work_of_[reader] ? 1 : 0];
    if (std::pair(work_of_[end], end) < std::pair(work_of_[reader], reader)) end = reader;
  }
  const auto add_freed = [&](int step, int64_t bytes) {
    if (step == Recipes::kNone) return;
    freed_[step] += bytes;
    touched.push_back(work_of_[step]);
  };
  for (size_t copy = 0; copy < ends.size(); ++copy) {
    if (ends[copy] == ends_[value][copy]) continue;
    add_freed(std::exchange(ends_[value][copy], ends[copy]), -root.bytes);
    add_freed(ends[copy], root.bytes);
  }
}

LoadTree::Load Footprint::simulate(int work) {
  std::vector<int>& recipes = recipes_before_[work];
  std::erase_if(recipes, [&](int recipe) { return work_of_[recipe] != work; });
  std::ranges::sort(recipes);
  LoadTree::Load load;
  const auto add = [&](int index) {
    const Recipes::Step& step = recipes_->steps[index];
    const int64_t reused = std::min(step.in_place_bytes, freed_[index]);
    load = load.then({step.made_bytes - freed_[index], step.made_bytes + step.passing_bytes - reused});
    ++effort_;
  };
  std::ranges::for_each(recipes, add);
  add(recipes_->recipe_count + work);
  return load;
}

// Between two of these works, every other rises or falls by the same amount.
Footprint::Effect Footprint::simulate_again(const std::vector<int>& works, int64_t limit) {
  Effect effect;
  int64_t in_use = 0;  // as it was
  int64_t shift = 0;
  const auto pass = [&](const LoadTree::Load& before, const LoadTree::Load& after) {
    const int64_t rise = shift + after.peak - before.peak;
    effect.helps = effect.helps || (rise < 0 && in_use + before.peak > limit);
    effect.harms = effect.harms || (rise > 0 && in_use + before.peak + rise > limit);
    in_use += before.change;
    shift += after.change - before.change;
  };
  int next = 0;
  for (const int work : works) {
    if (next < work) {
      const LoadTree::Load between = loads_.over(next, work);
      pass(between, between);
    }
    const LoadTree::Load load = simulate(work);
    pass(loads_.over(work, work + 1), load);
    loads_.set(work, load);
    next = work + 1;
  }
  return effect;
}

}  // namespace gradloom
