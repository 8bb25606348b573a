#include "config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include "gradloom/error.h"
#include "parser.h"
#include "terminal.h"

namespace gradloom::cli {
namespace {

constexpr std::int64_t kVersion = 1;

struct Setting {
  std::string key;  // an option may have several names, such as --nesterov and --no-nesterov
  const toml::node* value;
};

std::string name_for(std::string key) {
  std::ranges::replace(key, '_', '-');
  return key == "model" ? key : "--" + key;
}

const CLI::Option* option_for(const CLI::App& command, const std::string& key) {
  return key == "help" || key == "config" ? nullptr : command.get_option_no_throw(name_for(key));
}

class Reader {
 public:
  Reader(const std::string& path, const CLI::App& command)
      : path_(path), command_(command), commands_(command.get_parent()->get_subcommands({})) {}

  Strings read() {
    const toml::table file = parse();
    for (const auto& [key, value] : file) {
      if (key == "version") {
        if (value.value<std::int64_t>() != kVersion) fail(value, "this release reads only version = 1");
      } else if (section_for(key, value) == nullptr) {
        add_shared(std::string(key), value);
      }
    }
    if (!others_.empty()) {
      // The file was written for another command, whose result must not be overwritten.
      if (values_.erase(option_for(command_, "out")) > 0) others_.emplace_back("out");
      say("note",
          fmt::format("`{}` leaves out these keys of {}: {}", command_.get_name(), path_, fmt::join(others_, ", ")));
    }
    for (const auto& [key, value] : file) {
      if (const CLI::App* section = section_for(key, value)) add_section(*section, *value.as_table());
    }
    Strings words;
    for (const CLI::Option* option : command_.get_options()) {
      if (values_.contains(option) && !is_overridden(*option)) add_words(*option, values_.at(option), words);
    }
    return words;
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

  [[noreturn]] void fail_unknown(const CLI::App& command, const std::string& key, const toml::node& value) const {
    fail(value, fmt::format("`{}` has no option '{}'{}", command.get_name(), key, suggest_option(command, key, "")));
  }

  const CLI::App* section_for(std::string_view key, const toml::node& value) const {
    const auto found = std::ranges::find(commands_, key, &CLI::App::get_name);
    return value.is_table() && found != commands_.end() ? *found : nullptr;
  }

  void add_shared(const std::string& key, const toml::node& value) {
    if (const CLI::Option* option = option_for(command_, key)) {
      if (!values_.emplace(option, Setting{key, &value}).second) fail(value, fmt::format("'{}' is given twice", key));
    } else if (std::ranges::any_of(commands_,
                                   [&](const CLI::App* other) { return option_for(*other, key) != nullptr; })) {
      others_.push_back(key);
    } else {
      fail_unknown(command_, key, value);
    }
  }

  void add_section(const CLI::App& command, const toml::table& section) {
    for (const auto& [key, value] : section) {
      const CLI::Option* option = option_for(command, std::string(key));
      if (option == nullptr) fail_unknown(command, std::string(key), value);
      if (&command == &command_) values_[option] = {std::string(key), &value};
    }
  }

  bool is_overridden(const CLI::Option& option) const {
    const auto is_given = [&](const CLI::Option* some) { return std::ranges::count(command_.parse_order(), some) > 0; };
    return is_given(&option) || std::ranges::any_of(option.get_excludes(), is_given);
  }

  std::string text_of(const CLI::Option& option, const toml::node& value) const {
    if (const auto* text = value.as_string(); text != nullptr && !text->get().empty()) return text->get();
    if (const auto* whole = value.as_integer()) return std::to_string(whole->get());
    if (const auto* real = value.as_floating_point()) return fmt::format("{}", real->get());
    fail(value, fmt::format("'{}' takes a number, or text that is not empty", option.get_single_name()));
  }

  // A list of numbers is one value with commas, any other list repeats the option, and a table gives NAME=VALUE.
  Strings texts_of(const CLI::Option& option, const toml::node& value) const {
    Strings texts;
    if (const toml::array* list = value.as_array()) {
      for (const toml::node& item : *list) texts.push_back(text_of(option, item));
      if (!list->empty() && list->front().is_number()) return {fmt::format("{}", fmt::join(texts, ","))};
    } else if (const toml::table* table = value.as_table()) {
      for (const auto& [name, item] : *table) texts.push_back(fmt::format("{}={}", name.str(), text_of(option, item)));
    } else {
      texts.push_back(text_of(option, value));
    }
    return texts;
  }

  void add_words(const CLI::Option& option, const Setting& setting, Strings& words) const {
    const std::string name = name_for(setting.key);
    const toml::node& value = *setting.value;
    if (option.get_expected_max() == 0) {
      if (!value.is_boolean()) fail(value, fmt::format("'{}' takes true or false", setting.key));
      words.push_back(fmt::format("{}={}", name, value.as_boolean()->get()));
    } else if (value.is_boolean() && option.get_items_expected_min() == 0) {
      if (value.as_boolean()->get()) words.push_back(name);
    } else {
      for (const std::string& text : texts_of(option, value)) {
        words.push_back(option.get_positional() ? text : fmt::format("{}={}", name, text));
      }
    }
  }

  const std::string& path_;
  const CLI::App& command_;
  std::vector<const CLI::App*> commands_;
  std::map<const CLI::Option*, Setting> values_;
  Strings others_;  // the keys that only other commands take
};

}  // namespace

Strings read_config(const std::string& path, const CLI::App& command) { return Reader(path, command).read(); }

}  // namespace gradloom::cli
