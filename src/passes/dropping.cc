#include "passes/dropping.h"

namespace gradloom {
namespace {

// Dropping the next value of a chain moves all the recipes before it. So where a trial simulates many steps, values are
// tried several at a time: one for this many steps.
constexpr int64_t kEffortPerValue = 64;

// The time to compute a value again while all the other saved ones are kept. Transients may lead back through the whole
// model, as a frozen residual stream does, and the nearest ones are enough to show that such a value is dear.
double cost_alone(const Recipes& recipes, ValueId value) {
  constexpr size_t kMostFollowed = 64;
  double cost = 0;
  std::vector<int> needed = {recipes.roots[value].recipe};
  for (size_t i = 0; i < std::min(needed.size(), kMostFollowed); ++i) {
    const Recipes::Step& step = recipes.steps[needed[i]];
    cost += step.cost;
    for (const ValueId operand : step.reads) {
      const int recipe = recipes.roots[operand].recipe;
      if (recipes.is_transient(operand, step) && std::ranges::count(needed, recipe) == 0) needed.push_back(recipe);
    }
  }
  return cost;
}

class Dropping {
 public:
  explicit Dropping(const Recipes& recipes) : recipes_(recipes), whole_(recipes), cheapest_(recipes.saved) {
    std::vector<double> price(recipes.roots.size());
    for (const ValueId value : recipes.saved) {
      price[value] = cost_alone(recipes, value) / static_cast<double>(recipes.roots[value].bytes + 1);
    }
    std::ranges::stable_sort(cheapest_, {}, [&](ValueId value) { return price[value]; });
  }

  // Cheapest first suits a mild limit. First to last cuts a chain into the longest segments that fit, which a tight one
  // needs.
  std::optional<Footprint> within(int64_t limit) const {
    std::optional<Footprint> best;
    for (const ValueIds* candidates : {&cheapest_, &recipes_.saved}) {
      Footprint footprint = whole_;
      if (!drop_until_it_fits(footprint, *candidates, limit)) continue;
      keep_what_fits(footprint, limit);
      if (!best || footprint.cost() < best->cost()) best = std::move(footprint);
    }
    return best;
  }

  Footprint least() const {
    Footprint best = whole_;
    // To within a hundredth, which is about what packing the arena loses.
    for (int64_t fails = 0; best.peak() - fails > std::max(best.peak() / 100, kAlignment);) {
      const int64_t limit = (fails + best.peak()) / 2;
      if (std::optional<Footprint> smaller = within(limit)) {
        best = std::move(*smaller);
      } else {
        fails = limit;
      }
    }
    return best;
  }

 private:
  // Drops these values if that helps and does no harm, or else tries each half. Several may be more than the limit
  // needs, so the last to go always goes alone. Returns the effort of the last trial.
  static int64_t try_dropping(Footprint& footprint, std::span<const ValueId> values, int64_t limit) {
    if (footprint.peak() <= limit) return 0;
    const int64_t start = footprint.effort();
    const Footprint::Effect effect = footprint.toggle(values, limit);
    const int64_t effort = footprint.effort() - start;
    if (effect.helps && !effect.harms && (values.size() == 1 || footprint.peak() > limit)) return effort;
    footprint.toggle(values, limit);
    if (values.size() == 1) return effort;
    try_dropping(footprint, values.first(values.size() / 2), limit);
    return try_dropping(footprint, values.subspan(values.size() / 2), limit);
  }

  static bool drop_until_it_fits(Footprint& footprint, ValueIds kept, int64_t limit) {
    do {
      int64_t effort = 0;
      for (std::span<const ValueId> rest = kept; !rest.empty();) {
        const int64_t count = std::clamp<int64_t>(effort / kEffortPerValue, 1, std::ssize(rest));
        effort = try_dropping(footprint, rest.first(count), limit);
        if (footprint.peak() <= limit) return true;
        rest = rest.subspan(count);
      }
    } while (std::erase_if(kept, [&](ValueId value) { return footprint.is_dropped(value); }) > 0);
    return footprint.peak() <= limit;
  }

  // The dearest first.
  void keep_what_fits(Footprint& footprint, int64_t limit) const {
    for (auto value = cheapest_.rbegin(); value != cheapest_.rend(); ++value) {
      if (!footprint.is_dropped(*value)) continue;
      if (footprint.peak_without(*value) + recipes_.roots[*value].bytes > limit) continue;
      if (footprint.toggle({&*value, 1}, limit).harms) footprint.toggle({&*value, 1}, limit);
    }
  }

  const Recipes& recipes_;
  Footprint whole_;
  ValueIds cheapest_;  // the saved values, by the time to compute a byte of each again
};

}  // namespace

std::optional<Footprint> drop_to_fit(const Recipes& recipes, int64_t limit) { return Dropping(recipes).within(limit); }

Footprint drop_most(const Recipes& recipes) { return Dropping(recipes).least(); }

}  // namespace gradloom
