#include <algorithm>

#include "data/samples.h"
#include "dataset/dataset_access.h"
#include "dataset/texts.h"
#include "gradloom/files.h"

namespace gradloom {
namespace {

constexpr const char* kTooFew = "the data has fewer than 2 samples, so it cannot be split; leave out --val-split";

int64_t greatest_label(const data::Samples& labels, int64_t ignored) {
  int64_t greatest = -1;
  labels.scan([&](int64_t /*first*/, std::span<const double> values) {
    for (const double value : values) {
      if (const auto label = convert_element<int64_t>(value); label != ignored) greatest = std::max(greatest, label);
    }
    return true;
  });
  return std::min(greatest, kMaxElements);
}

}  // namespace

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
  std::erase(names, Texts::kNumbers);
  return names;
}

std::pair<Dataset, Dataset> Dataset::split(double fraction, std::uint64_t seed) const {
  require(fraction > 0 && fraction < 1, "--val-split is {}, expected a fraction between 0 and 1", fraction);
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
  for (const std::string& path : DatasetAccess::content_of(data).other_files) reads(path);
  return *this;
}

void check_read_alike(const Dataset& data, const onnx::Model& model) {
  if (data.metadata().empty()) return;
  const data::Recipe& known = DatasetAccess::content_of(data).known;
  const data::Recipe own = data::recipe_in(data.metadata());
  const data::Recipe learnt = data::recipe_in(model.metadata);
  constexpr const char* kRemedy = "read it for the trained model, or with `like` set to the training data";
  for (const auto& [noun, list] :
       {std::pair("classes", &data::Recipe::classes), {"features", &data::Recipe::features}}) {
    const auto [in_own, in_learnt] = std::ranges::mismatch(own.*list, learnt.*list);
    require(known.*list == learnt.*list || in_own == (own.*list).end() || in_learnt == (learnt.*list).end(),
            "the data's {} are {}, but the model learns from {}; {}", noun, data::list_some(own.*list),
            data::list_some(learnt.*list), kRemedy);
  }
  require(known.image == learnt.image || !own.image || !learnt.image || own.image == learnt.image,
          "the data's images are prepared otherwise than those that the model learns from; {}", kRemedy);
}

Objective with_implied_loss(Objective objective, const Dataset& data) {
  const std::string& implied = DatasetAccess::content_of(data).implied_loss;
  if (objective.losses.empty() && !objective.loss_model && !implied.empty()) objective.losses = {{.kind = implied}};
  return objective;
}

int64_t count_classes(const Dataset& data, const Loss& loss) {
  if (!data.classes().empty()) return loss.kind == "bce" && data.classes().size() == 2 ? 1 : std::ssize(data.classes());
  const data::NamedSamples& arrays = DatasetAccess::of(data);
  if (!arrays.contains(loss.target) || arrays.at(loss.target).shape().empty()) return 0;
  const data::Samples& target = arrays.at(loss.target);
  const size_t rank = target.shape().size();
  const bool is_column = target.size() == target.shape()[0];
  const bool takes_labels = loss.kind == "cross-entropy" || loss.kind == "nll" || loss.kind == "dice";
  if (takes_labels && (is_column || !is_float(target.dtype()))) return greatest_label(target, loss.ignore_index) + 1;
  return is_column ? 1 : rank == 2 ? target.shape()[1] : 0;
}

}  // namespace gradloom
