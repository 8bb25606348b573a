#include "options/stored.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "options/row.h"

namespace gradloom {

// NOLINTBEGIN(readability-identifier-naming)
NLOHMANN_JSON_SERIALIZE_ENUM(Precision,
                             {{Precision::kFp32, "fp32"}, {Precision::kBf16, "bf16"}, {Precision::kFp16, "fp16"}})
NLOHMANN_JSON_SERIALIZE_ENUM(LayerMode, {{LayerMode::kAsExported, "as-exported"},
                                         {LayerMode::kTraining, "training"},
                                         {LayerMode::kInference, "inference"},
                                         {LayerMode::kAuto, "auto"}})
// NOLINTEND(readability-identifier-naming)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScale, initial, is_automatic)

namespace {

using Json = nlohmann::json;
using options::Row;

// Copies options to text, or back from it.
class Archive {
 public:
  explicit Archive(const StoredOptions* source) : source_(source) {}

  template <class T>
  void copy(const std::string& name, T& value) {
    const std::string key = "option/" + name;
    if (source_ == nullptr) {
      written[key] = json_of(value).dump(-1, ' ', false, Json::error_handler_t::replace);
    } else if (const auto found = source_->find(key); found != source_->end()) {
      try {
        if (const Json json = Json::parse(found->second); !json.is_null()) read(json, value);
      } catch (const Json::exception&) {
        fail("{} cannot be {}", name, found->second);
      }
    }
  }

  void copy_row(const std::string& name, const Row& row) {
    const auto visit = [&]<class T>(const T& field) {
      if constexpr (std::is_pointer_v<T>) this->copy(name, *field);
    };
    std::visit(visit, row.field);
  }

  template <class Item>
  void copy_length(const char* noun, std::vector<Item>& items) {
    auto count = static_cast<std::uint16_t>(items.size());
    copy(strf("the {} count", noun), count);
    items.resize(count);
  }

  StoredOptions written;

 private:
  template <class T>
  static Json json_of(const T& value) {
    return value;
  }
  template <class T>
  static Json json_of(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
  }
  template <class T>
  static void read(const Json& json, T& value) {
    json.get_to(value);
  }
  template <class T>
  static void read(const Json& json, std::optional<T>& value) {
    json.get_to(value.emplace());
  }

  const StoredOptions* source_;
};

void copy_losses(std::vector<Loss>& losses, Archive& archive) {
  archive.copy_length("loss", losses);
  for (size_t i = 0; i < losses.size(); ++i) {
    const std::string which = i == 0 ? "" : strf(" of loss {}", i + 1);
    Request own(kLossItem);
    own.loss = losses[i];
    archive.copy("--loss" + which, own.loss.kind);
    for (const Row& row : options::table_of(own)) {
      const std::string name = row.traits.uses == kLossItem ? strf("--loss {}=", row.name) : strf("--{}", row.name);
      if ((row.traits.uses & kLossItem) != 0) archive.copy_row(name + which, row);
    }
    losses[i] = own.loss;
  }
}

// The options that are not one plain field each.
void copy_compounds(TrainOptions& options, Archive& archive) {
  copy_losses(options.objective.losses, archive);
  Optimizer& optimizer = options.optimizer;
  archive.copy("the first of --betas", optimizer.beta1);
  archive.copy("the second of --betas", optimizer.beta2);
  archive.copy_length("--group", optimizer.groups);
  for (size_t i = 0; i < optimizer.groups.size(); ++i) {
    archive.copy(strf("the pattern of --group {}", i + 1), optimizer.groups[i].pattern);
    archive.copy(strf("the rate of --group {}", i + 1), optimizer.groups[i].learning_rate);
    archive.copy(strf("the decay of --group {}", i + 1), optimizer.groups[i].weight_decay);
  }
  archive.copy("--tie", options.tuning.tie);
  archive.copy("--loss-scale", options.run.loss_scale);
  options::Strings axes;
  for (const auto& [name, axis] : options.run.sample_axes) {
    axes.push_back(strf("{}={}", name, axis ? std::to_string(*axis) : "none"));
  }
  archive.copy("--sample-axis", axes);
  for (const std::string& axis : axes) options.run.sample_axes.insert(options::parse_sample_axis(axis));
  bool is_in_order = !options.shuffle;
  archive.copy("--no-shuffle", is_in_order);
  options.shuffle = !is_in_order;
}

void copy_all(Request& request, Archive& archive) {
  for (const Row& row : options::table_of(request)) {
    if (row.traits.resume == options::Resume::kStored) archive.copy_row(strf("--{}", row.name), row);
  }
  copy_compounds(request.options, archive);
}

}  // namespace

StoredOptions store_options(const TrainOptions& options) {
  Request request(kTrainCall);
  request.options = options;
  Archive archive(nullptr);
  copy_all(request, archive);
  return archive.written;
}

TrainOptions restore_options(const StoredOptions& stored) {
  Request request(kTrainCall);
  Archive archive(&stored);
  copy_all(request, archive);
  return request.options;
}

}  // namespace gradloom
