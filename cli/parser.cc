// From the words of a command line to Arguments, or to a message that says how to put them right.
#include "parser.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config.h"
#include "gradloom/error.h"
#include "spelling.h"

namespace gradloom::cli {
namespace {

// CLI11 takes the words last first.
void parse(CLI::App& app, const Strings& words) { app.parse(Strings(words.rbegin(), words.rend())); }

struct Config {
  std::string path;
  Strings words;
};

// A trial parse finds the file, and the options that override it. What it lacks, the file may yet give.
Config find_config(const Strings& words) {
  if (std::ranges::none_of(words, [](const std::string& word) { return word.starts_with("--config"); })) return {};
  Arguments unused;
  CLI::App app;
  describe_program(app, unused);
  try {
    parse(app, words);
  } catch (const CLI::RequiredError&) {
    if (app.get_subcommands().empty()) return {};
  } catch (const CLI::ParseError&) {
    return {};
  }
  const CLI::App& command = *app.get_subcommands().front();
  const Strings& paths = command.get_option("--config")->results();
  return paths.empty() ? Config() : Config{paths.front(), read_config(paths.front(), command)};
}

std::string explain_missing_command(const CLI::App& app) {
  Strings names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  const Strings rest = app.remaining();
  const std::string list = fmt::format("the commands are {}; `gradloom --help` describes them", fmt::join(names, ", "));
  if (rest.empty()) return "a subcommand is needed; " + list;
  const std::string near = nearest(rest.front(), names);
  return fmt::format("there is no command '{}'; {}", rest.front(), near.empty() ? list : "did you mean " + near + "?");
}

std::string explain(const CLI::App& app, const CLI::ParseError& error, const Config& config) {
  if (app.get_subcommands().empty()) return explain_missing_command(app);
  const CLI::App& command = *app.get_subcommands().front();
  // A mistyped option comes first, since it may be the very one that is missing.
  for (const std::string& word : command.remaining()) {
    const std::string option = word.substr(0, word.find('='));
    const size_t start = option.find_first_not_of('-');
    if (start == 0 || start == std::string::npos) continue;
    return fmt::format("`{}` has no option {}{}", command.get_name(), option,
                       suggest_option(command, option.substr(start), "--"));
  }
  const std::string_view message = error.what();
  const bool is_from_file = std::ranges::any_of(config.words, [&](const std::string& word) {
    return word.starts_with("--") && message.find(word.substr(0, word.find('='))) != std::string::npos;
  });
  return fmt::format("{}{}; see `gradloom {} --help`", is_from_file ? config.path + ": " : "", message,
                     command.get_name());
}

}  // namespace

std::string suggest_option(const CLI::App& command, const std::string& name, const std::string& dashes) {
  for (const CLI::App* other : command.get_parent()->get_subcommands({})) {
    if (other != &command && command.get_option_no_throw("--" + name) == nullptr &&
        other->get_option_no_throw("--" + name) != nullptr) {
      return fmt::format("; `{}` has", other->get_name());
    }
  }
  Strings names;
  for (const CLI::Option* option : command.get_options()) {
    names.insert(names.end(), option->get_lnames().begin(), option->get_lnames().end());
  }
  const std::string near = nearest(name, names);
  return near.empty() || dashes + near == name
             ? fmt::format("; `gradloom {} --help` lists its options", command.get_name())
             : fmt::format("; did you mean {}{}?", dashes, near);
}

std::variant<Arguments, int> parse_arguments(int argc, char** argv) {
  Strings words(argv + std::min(argc, 1), argv + argc);
  if (!words.empty() && words.front() == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  const Config config = find_config(words);
  words.insert(std::ranges::find(words, "--"), config.words.begin(), config.words.end());

  Arguments arguments = {.config = config.path};
  CLI::App app;
  describe_program(app, arguments);
  try {
    parse(app, words);
    arguments.command = app.get_subcommands().front()->get_name();
    if (arguments.command != "export") finish_learning(arguments.learning, arguments.options);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(explain(app, error, config));
  }
  return arguments;
}

}  // namespace gradloom::cli
