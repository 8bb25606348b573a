// Options from a TOML file.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>

#include "arguments.h"
#include "gradloom/error.h"
#include "messages.h"

namespace gradloom::cli {
namespace {

using Strings = std::vector<std::string>;

constexpr std::int64_t kVersion = 1;
constexpr std::uint32_t kAnyCommand = kTrainCall - 1;

struct Setting {
  std::string key;  // an option may have several names, such as nesterov and no-nesterov
  const toml::node* value;
};

// Whether the two options cannot be given together.
bool rule_out(const std::string& a, const std::string& b) {
  return std::ranges::any_of(all_options(), [&](const Option& option) {
    return (option.name == a || option.name == b) && std::ranges::count(option.excludes, option.name == a ? b : a) > 0;
  });
}

class Reader {
 public:
  explicit Reader(Arguments& arguments)
      : command_(arguments.command), arguments_(arguments), path_(arguments.config), file_(parse()) {}

  void read() {
    for (const auto& [key, value] : file_) {
      if (key == "version") {
        if (value.value<std::int64_t>() != kVersion) fail(value, "this release reads only version = 1");
      } else if (section_for(key, value) == nullptr) {
        add_shared(std::string(key), value);
      }
    }
    const bool is_for_others = !others_.empty() || names_trained_model();
    if (is_for_others) {
      // The file was written for another command, whose result must not be overwritten.
      if (settings_.erase("out") > 0) others_.emplace_back("out");
      say("note", fmt::format("`{}` leaves out these keys of {}: {}", command_.name, path_, fmt::join(others_, ", ")));
    }
    for (const auto& [key, value] : file_) {
      if (const Command* section = section_for(key, value)) add_section(*section, *value.as_table());
    }
    std::erase_if(settings_, [&](const auto& entry) { return is_overridden(entry.first); });
    for (const auto& [name, setting] : settings_) apply(setting);
  }

 private:
  toml::table parse() const {
    std::error_code error;
    if (!std::filesystem::exists(path_, error) || std::filesystem::is_directory(path_, error)) {
      throw Error(fmt::format("cannot read {}: there is no such file", path_));
    }
    try {
      return toml::parse_file(path_);
    } catch (const toml::parse_error& fault) {
      throw UsageError(
          fmt::format("{}, line {}: this is not TOML: {}", path_, fault.source().begin.line, fault.description()));
    }
  }

  [[noreturn]] void fail(const toml::node& value, const std::string& message) const {
    throw UsageError(fmt::format("{}, line {}: {}", path_, value.source().begin.line, message));
  }

  [[noreturn]] void fail_unknown(const Command& command, const std::string& key, const toml::node& value) const {
    fail(value, fmt::format("`{}` has no option '{}'{}", command.name, key, explain_unknown(command, key, "")));
  }

  static const Command* section_for(std::string_view key, const toml::node& value) {
    const auto* found = std::ranges::find(kCommands, key, &Command::name);
    return value.is_table() && found != kCommands.end() ? found : nullptr;
  }

  // Empty if none of those commands has it.
  static std::string name_of(const std::string& key, std::uint32_t commands) {
    if (key == "model" && commands != kOptCommand) return key;
    const Option* option = find_option(key, commands);
    return option != nullptr ? option->name : "";
  }

  void add_shared(const std::string& key, const toml::node& value) {
    if (const std::string name = name_of(key, command_.use); !name.empty()) {
      if (!settings_.emplace(name, Setting{key, &value}).second) fail(value, fmt::format("'{}' is given twice", key));
    } else if (!name_of(key, kAnyCommand).empty()) {
      others_.push_back(key);
    } else {
      fail_unknown(command_, key, value);
    }
  }

  void add_section(const Command& command, const toml::table& section) {
    for (const auto& [key, value] : section) {
      const std::string name = name_of(std::string(key), command.use);
      if (name.empty()) fail_unknown(command, std::string(key), value);
      if (command.use != command_.use) continue;
      std::erase_if(settings_, [&](const auto& shared) {
        return rule_out(name, shared.first) && !section.contains(shared.second.key);
      });
      settings_[name] = {std::string(key), &value};
    }
  }

  // `run` and `grad` may take all the keys that a short file has for `train`.
  bool names_trained_model() const {
    const bool is_model = file_["out"].value_or(std::string()).ends_with(".onnx");
    return is_model && (command_.use == kRunCommand || command_.use == kGradCommand);
  }

  bool is_overridden(const std::string& name) const {
    if (name == "model") return !arguments_.file.empty();
    return arguments_.has(name) || std::ranges::any_of(all_options(), [&](const Option& option) {
             return arguments_.has(option.name) && rule_out(name, option.name);
           });
  }

  std::string text_of(const std::string& key, const toml::node& value) const {
    if (const auto* text = value.as_string(); text != nullptr && !text->get().empty()) return text->get();
    if (const auto* whole = value.as_integer()) return std::to_string(whole->get());
    if (const auto* real = value.as_floating_point()) return fmt::format("{}", real->get());
    fail(value, fmt::format("'{}' takes a number, or text that is not empty", key));
  }

  // A list of numbers is one value with commas, any other list repeats the option, and a table gives NAME=VALUE.
  Strings texts_of(const Option& option, const Setting& setting) const {
    const auto& [key, value] = setting;
    if (option.type == Option::Type::kFlag) {
      if (!value->is_boolean()) fail(*value, fmt::format("'{}' takes true or false", key));
      return {value->as_boolean()->get() ? "true" : "false"};
    }
    if (option.may_lack_value && value->is_boolean()) return Strings(value->as_boolean()->get() ? 1 : 0);
    Strings texts;
    if (const toml::array* list = value->as_array()) {
      for (const toml::node& item : *list) texts.push_back(text_of(key, item));
      if (!list->empty() && list->front().is_number()) return {fmt::format("{}", fmt::join(texts, ","))};
    } else if (const toml::table* table = value->as_table()) {
      if (!option.repeats && option.name != "parallel")
        fail(*value, fmt::format("'{}' takes one value, and is no section", key));
      for (const auto& [name, item] : *table) texts.push_back(fmt::format("{}={}", name.str(), text_of(key, item)));
    } else {
      texts.push_back(text_of(key, *value));
    }
    return texts;
  }

  void apply(const Setting& setting) {
    if (setting.key == "model") {
      arguments_.file = text_of(setting.key, *setting.value);
      return;
    }
    for (const std::string& text : texts_of(*find_option(setting.key, command_.use), setting)) {
      try {
        arguments_.set(setting.key, text);
      } catch (const UsageError& error) {
        fail(*setting.value, error.what());
      }
    }
  }

  const Command& command_;
  Arguments& arguments_;
  std::string path_;
  toml::table file_;
  std::map<std::string, Setting> settings_;  // by the options' own names
  Strings others_;                           // the keys that only other commands take
};

}  // namespace

void read_config(Arguments& arguments) { Reader(arguments).read(); }

}  // namespace gradloom::cli
