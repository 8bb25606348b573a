#include "arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "gradloom/gradloom.h"

namespace gradloom::cli {
namespace {

using Strings = std::vector<std::string>;

// What the command line holds, before any of it is understood.
struct Words {
  std::string file;
  std::string config;
  std::vector<std::pair<std::string, std::string>> options;
};

// What the command's first word names.
std::string subject_of(const std::string& command) {
  return command == "opt" ? "file" : command == "tokenize" ? "tokenizer" : "model";
}

// Shows an option as it is typed, without the parser's own notation.
class HelpFormatter final : public CLI::Formatter {
 public:
  HelpFormatter() {
    enable_footer_formatting(false);
    enable_default_flag_values(false);
    long_option_alignment_ratio(0.2F);
    column_width(34);
    right_column_width(84);
  }

  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_option_text().empty() ? "" : " " + option->get_option_text();
  }
  std::string make_usage(const CLI::App* app, std::string /*name*/) const override {
    if (app->get_parent() == nullptr) return "gradloom COMMAND MODEL [OPTIONS]\n";
    std::string subject = subject_of(app->get_name());
    for (char& letter : subject) letter += 'A' - 'a';
    return fmt::format("gradloom {} {} [OPTIONS]\n", app->get_name(), subject);
  }
};

void add_option(const Option& option, const Command& command, CLI::App& app, Words& words) {
  const auto add = [&words, name = option.name](const std::string& text) { words.options.emplace_back(name, text); };
  std::string help = option.help;
  if (!option.default_value.empty()) help += fmt::format(" [{}]", option.default_value);
  if (std::ranges::count(command.required, option.name) > 0) help += " [required]";
  CLI::Option* added = nullptr;
  if (option.type == Option::Type::kFlag) {
    const std::string names =
        fmt::format(fmt::runtime(option.shows_negation ? "--{0},!--no-{0}" : "--{0}"), option.name);
    added = app.add_flag_function(names, [add](std::int64_t count) { add(count > 0 ? "true" : "false"); }, help);
  } else {
    // It takes one value each time, so that it neither swallows the model's name nor reads a glob's brackets as a list.
    added = app.add_option_function<std::string>("--" + option.name, add, help)->trigger_on_parse();
    added->option_text(option.may_lack_value ? "[" + option.value + "]" : option.value);
    if (option.may_lack_value) added->expected(0, 1);
  }
  added->group(option.section);
}

void describe_program(CLI::App& app, Words& words) {
  app.name("gradloom")->description("gradloom trains ONNX models.")->footer(kFirstRun);
  app.set_version_flag("--version", std::string("gradloom ") + version());
  app.require_subcommand(1);
  app.formatter(std::make_shared<HelpFormatter>());
  for (const Command& command : kCommands) {
    CLI::App& own = *app.add_subcommand(command.name, command.help)->footer(command.examples);
    own.add_option(subject_of(command.name), words.file, command.file);
    own.add_option("--config", words.config, "Reads options from a TOML file. The command line overrides it.")
        ->option_text("FILE");
    for (const Option& option : all_options()) {
      if ((option.uses & command.use) != 0) add_option(option, command, own, words);
    }
  }
}

const Command& command_of(const CLI::App& app) {
  return *std::ranges::find(kCommands, app.get_subcommands().front()->get_name(), &Command::name);
}

std::string explain_missing_command(const Strings& words) {
  Strings names;
  for (const Command& command : kCommands) names.emplace_back(command.name);
  const std::string list = fmt::format("the commands are {}; `gradloom --help` describes them", fmt::join(names, ", "));
  if (words.empty()) return "a subcommand is needed; " + list;
  const std::string near = nearest_word(words.front(), names);
  return fmt::format("there is no command '{}'; {}", words.front(), near.empty() ? list : "did you mean " + near + "?");
}

std::string explain(const CLI::App& app, const CLI::ParseError& error) {
  if (app.get_subcommands().empty()) return explain_missing_command(app.remaining());
  for (const std::string& word : app.get_subcommands().front()->remaining()) {
    const std::string option = word.substr(0, word.find('='));
    const size_t start = option.find_first_not_of('-');
    if (start == 0 || start == std::string::npos) continue;
    const Command& command = command_of(app);
    return fmt::format("`{}` has no option {}{}", command.name, option,
                       explain_unknown(command, option.substr(start), "--"));
  }
  return fmt::format("{}; see `gradloom {} --help`", error.what(), command_of(app).name);
}

Arguments understand(const Command& command, const Words& words) {
  Arguments arguments(command);
  arguments.file = words.file;
  arguments.config = words.config;
  for (const auto& [name, text] : words.options) arguments.set(name, text);
  if (!words.config.empty()) read_config(arguments);
  const auto require = [&](bool is_given, const std::string& what) {
    if (!is_given) throw UsageError(fmt::format("{} is required; see `gradloom {} --help`", what, command.name));
  };
  require(!arguments.file.empty(), "the " + subject_of(command.name));
  for (const std::string& name : command.required) require(arguments.has(name), "--" + name);
  arguments.finish();
  return arguments;
}

}  // namespace

std::string explain_unknown(const Command& command, const std::string& name, const std::string& dashes) {
  for (const Command& other : kCommands) {
    if (find_option(name, command.use) == nullptr && find_option(name, other.use) != nullptr)
      return fmt::format("; `{}` has", other.name);
  }
  const std::string suggestion = suggest_option(name, command.use, dashes);
  return suggestion.empty() ? fmt::format("; `gradloom {} --help` lists its options", command.name) : suggestion;
}

std::variant<Arguments, int> parse_arguments(int argc, char** argv) {
  Strings typed(argv + std::min(argc, 1), argv + argc);
  if (!typed.empty() && typed.front() == "help") {
    typed.erase(typed.begin());
    typed.emplace_back("--help");
  }
  Words words;
  CLI::App app;
  describe_program(app, words);
  try {
    app.parse(Strings(typed.rbegin(), typed.rend()));  // it takes them last first
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(explain(app, error));
  }
  return understand(command_of(app), words);
}

}  // namespace gradloom::cli
