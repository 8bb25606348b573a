// Setting options by name, and what holds between them.
#include <algorithm>

#include "base/error.h"
#include "base/lists.h"
#include "gradloom/words.h"
#include "options/row.h"

namespace gradloom {
namespace {

using options::Row;
using options::Strings;

template <class T>
constexpr bool kIsVector = requires(T list) { list.emplace_back(); };

// What an optional or a list holds.
template <class T>
struct Element {
  using Type = T;
};
template <class T>
struct Element<std::optional<T>> : Element<T> {};
template <class T>
struct Element<std::vector<T>> : Element<T> {};

// Fills in what the field's type says, and its value in a fresh Request, which is the default.
template <class T>
void describe_field(const T* field, Option& option) {
  using E = Element<T>::Type;
  using enum Option::Type;
  const bool is_word = std::is_same_v<E, bool> || !std::is_arithmetic_v<E>;
  option.type = option.value.empty() ? kFlag : is_word ? kText : std::is_integral_v<E> ? kInteger : kNumber;
  option.is_list = option.is_list || (kIsVector<T> && !is_word);
  option.repeats = kIsVector<T>;
  if constexpr (std::is_same_v<E, bool>) {
    option.shows_negation = option.type == kFlag && *field != E();
    if (std::optional<bool>(*field).value_or(false)) option.default_value = "on";
  } else if constexpr (std::is_enum_v<T>) {
    option.default_value = options::split(option.value, '|')[static_cast<size_t>(*field)];
  } else if constexpr (std::is_same_v<T, E>) {
    if (*field != T()) option.default_value = strf("{}", *field);
  }
}
void describe_field(const options::Setter& /*setter*/, Option& /*option*/) {}

Option describe(const Row& row) {
  const options::Traits& traits = row.traits;
  Option option = {.name = row.name,
                   .alias = traits.alias,
                   .value = row.value,
                   .help = row.help,
                   .section = row.section,
                   .uses = traits.uses,
                   .excludes = traits.excludes,
                   .is_list = traits.is_list,
                   .repeats = traits.repeats,
                   .may_lack_value = traits.implied != nullptr,
                   .changes_result = traits.resume != options::Resume::kMayChange};
  std::visit([&](const auto& field) { describe_field(field, option); }, row.field);
  return option;
}

std::string with_dashes(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

Strings items_of(const std::string& list) {
  Strings items(1);
  for (size_t i = 0; i < list.size(); ++i) {
    if (list[i] == ',') {
      items.emplace_back();
    } else {
      items.back() += list[i += list.compare(i, 2, "\\,") == 0 ? 1 : 0];
    }
  }
  return items;
}

bool is_command(Use use) { return use < kTrainCall; }

// Among several losses, an option is meant for those that have it, unless none has.
Loss loss_among(const Strings& kinds, const std::string& kind, Loss loss) {
  const auto is_for_others = [&](std::initializer_list<std::string_view> takers) {
    return std::ranges::count(takers, kind) == 0 && std::ranges::find_first_of(kinds, takers) != kinds.end();
  };
  loss.kind = kind;
  if (is_for_others({"cross-entropy"})) loss.label_smoothing = 0;
  if (is_for_others({"cross-entropy", "nll"})) {
    loss.class_weights.clear();
    loss.shift_labels.reset();
  }
  if (is_for_others({"cross-entropy", "nll", "bce", "dice"})) loss.reads_probabilities.reset();
  return loss;
}

}  // namespace

const std::vector<Option>& all_options() {
  static const std::vector<Option> kOptions = [] {
    Request fresh(kTrainCommand);
    std::vector<Option> list;
    for (const Row& row : options::table_of(fresh)) list.push_back(describe(row));
    return list;
  }();
  return kOptions;
}

const Option* find_option(std::string name, std::uint32_t uses) {
  name = with_dashes(std::move(name));
  for (const Option& option : all_options()) {
    const bool is_negation = option.type == Option::Type::kFlag && name == "no-" + option.name;
    const bool is_alias = !name.empty() && name == option.alias;
    if ((option.uses & uses) != 0 && (name == option.name || is_alias || is_negation)) return &option;
  }
  return nullptr;
}

std::string suggest_option(const std::string& name, Use use, const std::string& dashes) {
  Strings names;
  for (const Option& option : all_options()) {
    if ((option.uses & use) == 0) continue;
    names.push_back(option.name);
    if (option.shows_negation) names.push_back("no-" + option.name);
  }
  std::string near = nearest_word(name, names);
  if (!is_command(use)) std::ranges::replace(near, '-', '_');
  return near.empty() || dashes + near == name ? "" : strf("; did you mean {}{}?", dashes, near);
}

void options::set_items(Request& request, const Strings& items) {
  for (const std::string& item : items) {
    const size_t equals = item.find('=');
    const std::string key = item.substr(0, equals);
    if (equals == std::string::npos || find_option(key, request.use()) == nullptr) {
      Strings keys;
      for (const Option& option : all_options()) {
        if ((option.uses & request.use()) != 0) keys.push_back(strf("{}=", option.name));
      }
      throw UsageError(strf("one of {} with a value, and not '{}'", join(keys), item));
    }
    request.set(key, item.substr(equals + 1));
  }
}

std::string Request::spelled(std::string name) const {
  if (is_command(use_)) return "--" + name;
  std::ranges::replace(name, '-', '_');
  return name;
}

void Request::set(const std::string& name, const std::string& text) {
  const Option* option = find_option(name, use_);
  set(name, option != nullptr && option->is_list ? items_of(text) : Strings{text});
}

void Request::set(const std::string& name, const Strings& items) {
  const Option* option = find_option(name, use_);
  if (option == nullptr) {
    require(find_option(name, ~0U) == nullptr, "the option {} does not apply here", spelled(name));
    throw UsageError(strf("there is no option {}{}", spelled(name), suggest_option(name, use_, "")));
  }
  if (items.empty()) return;
  const bool is_flag = option->type == Option::Type::kFlag;
  require(given_.insert(option->name).second || option->repeats || is_flag, "{} is given twice", spelled(option->name));
  const Row row = options::table_of(*this)[option - all_options().data()];
  try {
    require(option->is_list || option->repeats || items.size() == 1, "one value");
    // A shell gives that for a variable that is not set.
    require(option->may_lack_value || items != Strings{""}, "a value that is not empty");
    if (is_flag) {
      const bool is_on = (options::parse_choice(items[0], "false|true") == 1) != with_dashes(name).starts_with("no-");
      if (!is_on && !option->shows_negation) given_.erase(option->name);
      options::parse_into(row, {is_on ? "true" : "false"});
    } else {
      options::parse_into(row, option->may_lack_value && items[0].empty() ? Strings{row.traits.implied} : items);
    }
  } catch (const UsageError& expected) {
    throw UsageError(strf("{} cannot be '{}'; expected {}", spelled(option->name), join(items, ","), expected.what()));
  }
}

void Request::finish() {
  for (const Row& row : options::table_of(*this)) {
    if ((row.traits.uses & use_) == 0 || !has(row.name)) continue;
    for (const std::string& other : row.traits.excludes) {
      require(!has(other), "{} cannot be given with {}", spelled(row.name), spelled(other));
    }
    // A plan takes any part of train's options.
    const char* needed = use_ == kPlanCommand ? nullptr : row.traits.needs;
    if (needed != nullptr) require(has(needed), "{} needs {}", spelled(row.name), spelled(needed));
  }
  require(save_adapter.empty() || has("lora") || has("adapter") || use_ == kExportCommand,
          "--save-adapter needs --lora");
  assemble_losses();
  if (!batch_sizes.empty()) options.run.batch_size = batch_sizes[0];
  if (crops_randomly && !data.augmentation.crop_scale) data.augmentation.crop_scale = 0.5;
  data.losses = options.objective.losses;
  data.new_classes = data.new_classes || options.tuning.new_head;
  data.augmentation.seed = options.run.seed;
}

GenerateOptions Request::generate_options() const {
  GenerateOptions own = generation;
  own.run = options.run;
  own.tokenizer = data.text.tokenizer;
  own.adapter = options.tuning.lora.adapter;
  return own;
}

void Request::assemble_losses() {
  Strings kinds;
  for (const Strings& items : losses) kinds.push_back(items[0]);
  for (const Strings& items : losses) {
    Request own(kLossItem);
    own.loss = loss_among(kinds, items[0], loss);
    try {
      options::set_items(own, sublist(items, 1));
    } catch (const UsageError& error) {
      throw UsageError(strf("{} cannot be '{}': {}", spelled("loss"), join(items, ","), error.what()));
    }
    require(own.loss.kind != "model" || !own.has("target"), "a loss that the model computes has no target");
    options.objective.losses.push_back(own.loss);
  }
}

}  // namespace gradloom
