#include <algorithm>

#include "data/holdout.h"
#include "dataset/dataset_access.h"
#include "gradloom/files.h"

namespace gradloom {

constexpr const char* kTooFew = "the data has fewer than 2 samples, so it cannot be split; leave out --val-split";

data::Samples Dataset::Content::part_of(data::Samples array) const {
  for (const auto& [fraction, seed, is_held_out] : splits) {
    check(array.count() > 1, "{}", kTooFew);
    const auto [kept, held] = data::split(array, fraction, seed);
    array = is_held_out ? held : kept;
  }
  return array;
}

Dataset DatasetAccess::make(Content content) {
  Dataset data;
  data.content_ = std::make_shared<Content>(std::move(content));
  return data;
}

Dataset::Dataset() : Dataset(Arrays()) {}

Dataset::Dataset(const Arrays& arrays) {
  Content content;
  for (const auto& [name, array] : arrays) {
    require(array.data() != nullptr || array.size() == 0, "the array '{}' has no memory", name);
    content.arrays.try_emplace(name, data::StoredArray(array), data::counted_in(""));
  }
  content_ = std::make_shared<Content>(std::move(content));
}

bool Dataset::empty() const { return content_->arrays.empty(); }
const std::vector<std::string>& Dataset::classes() const { return content_->classes; }
const std::map<std::string, std::string>& Dataset::metadata() const { return content_->metadata; }

std::vector<std::string> Dataset::names() const {
  std::vector<std::string> names;
  for (const auto& [name, array] : content_->arrays) names.push_back(name);
  return names;
}

std::pair<Dataset, Dataset> Dataset::split(double fraction, std::uint64_t seed) const {
  const bool is_share = fraction > 0 && fraction < 1;
  if (!is_share) throw UsageError(strf("--val-split is {}, expected a fraction between 0 and 1", fraction));
  const auto is_long = [](const auto& entry) { return entry.second.size() > 1; };
  check(std::ranges::any_of(content_->arrays, is_long) || !content_->questions.empty(), "{}", kTooFew);
  Content kept = *content_;
  Content held = *content_;
  kept.splits.push_back({fraction, seed, false});
  held.splits.push_back({fraction, seed, true});
  return {DatasetAccess::make(kept), DatasetAccess::make(held)};
}

Files& Files::reads(const Dataset& data) {
  for (const auto& [name, array] : DatasetAccess::of(data)) {
    if (array.count() > 0) reads(array.origin(0).path);
  }
  return *this;
}

}  // namespace gradloom
