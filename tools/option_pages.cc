// Writes what follows from the table of options: the reference page, and Python's type hints.
#include <algorithm>

#include "base/error.h"
#include "generated.h"
#include "gradloom/request.h"

namespace gradloom {
namespace {

using Names = std::vector<std::pair<std::uint32_t, const char*>>;

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

// Puts options and patterns in backquotes.
std::string marked_up(const std::string& help) {
  std::string text;
  for (size_t at = 0; at < help.size();) {
    const size_t end = std::min(help.find(' ', at), help.size());
    const std::string word = help.substr(at, end - at);
    const size_t length = word.find_last_not_of(".,") + 1;
    const bool is_code = word.starts_with("--") || word.find('=') != std::string::npos;
    text += (is_code ? strf("`{}`{}", word.substr(0, length), word.substr(length)) : word) + help.substr(end, 1);
    at = end + 1;
  }
  return text;
}

std::string row_of(const Option& option) {
  const Names kTakers = {{kTrainCommand, "train"}, {kPlanCommand, "plan"},         {kEvalCommand, "eval"},
                         {kRunCommand, "run"},     {kGenerateCommand, "generate"}, {kTokenizeCommand, "tokenize"},
                         {kGradCommand, "grad"},   {kExportCommand, "export"},     {kExtractCommand, "extract"},
                         {kOptCommand, "opt"},     {kCompileCommand, "compile"}};
  std::vector<std::string> takers;
  for (const auto& [use, name] : kTakers) {
    if ((option.uses & use) != 0) takers.emplace_back(name);
  }
  std::string name = strf("`--{}{}{}`", option.name, option.value.empty() ? "" : " ",
                          option.may_lack_value ? "[" + option.value + "]" : option.value);
  if (option.shows_negation) name += strf(", `--no-{}`", option.name);
  if (option.uses == kLossItem || option.uses == kGroupItem) {
    name = strf("`{}={}`", option.name, option.value);
    takers = {option.uses == kLossItem ? "within `--loss`" : "within `--group`"};
  }
  if (takers.empty()) takers = {"Python's and C's data sets"};
  const std::string usual = option.default_value.empty() ? "" : strf("`{}`", option.default_value);
  return strf("| {} | {}{} | {} | {} | {} |\n", replaced(name, "|", "\\|"), marked_up(option.help),
              option.repeats && option.type == Option::Type::kText ? " It may be repeated." : "", usual, join(takers),
              option.changes_result ? "fixed" : "");
}

std::string reference_page() {
  std::string text;
  std::string section;
  for (const Option& option : all_options()) {
    if (std::exchange(section, option.section) != option.section) {
      text +=
          strf("\n## {}\n\n| Option | Meaning | Default | Commands | On resume |\n|---|---|---|---|---|\n", section);
    }
    text += row_of(option);
  }
  return text + "\n";
}

std::string python_type(const Option& option) {
  static const std::map<std::string, std::string> kOwn = {{"adapter", "Mapping[str, Any] | Path"},
                                                          {"betas", "tuple[float, float]"},
                                                          {"link-speed", "float"},
                                                          {"loss", "str"},
                                                          {"loss-model", "\"Model | Path | bytes\""},
                                                          {"loss-scale", "float | Literal[\"auto\"]"},
                                                          {"memory-budget", "int | str"},
                                                          {"random-crop", "bool | float"},
                                                          {"sample-axis", "Mapping[str, int | None]"},
                                                          {"tie", "Sequence[tuple[str, str]]"}};
  if (kOwn.contains(option.name)) return kOwn.at(option.name);
  if (option.value.find('|') != std::string::npos)
    return strf("Literal[\"{}\"]", replaced(option.value, "|", "\", \""));
  if (option.value == "FILE" || option.value == "DIR" || option.value == "PATH") return "Path";
  const std::string one = std::array{"bool", "int", "float", "str"}.at(static_cast<size_t>(option.type));
  return option.repeats ? strf("{0} | Sequence[{0}]", one) : option.may_lack_value ? one + " | bool" : one;
}

// A call's keywords are those of the call that it builds on, and some more.
struct Keywords {
  const char* name;
  Use use;
  const char* bases = "TypedDict";
  std::uint32_t inherited = 0;  // the uses of those
  const char* own = "";         // the lines that are no rows of the table
};

constexpr auto kKeywords = std::to_array<Keywords>({
    {.name = "Loss", .use = kLossItem, .own = "    loss: str\n"},
    {.name = "Group", .use = kGroupItem, .own = "    pattern: str\n"},
    {.name = "DataOptions", .use = kDatasetCall, .own = "    like: \"Dataset\"\n"},
    {"ExecutorOptions", kExecutorCall},
    {"RunOptions", kPredictCall},
    {"GenerateOptions", kGenerateCall},
    {"EvaluateOptions", kEvaluateCall, "RunOptions, Loss", kPredictCall | kLossItem, "    losses: Sequence[Loss]\n"},
    {"GradientOptions", kGradientsCall, "EvaluateOptions", kEvaluateCall},
    {"TrainerOptions", kTrainerCall, "GradientOptions", kGradientsCall, "    groups: Sequence[Group]\n"},
    {"Options", kTrainCall, "TrainerOptions", kTrainerCall},
});

std::string type_hints() {
  std::string text;
  for (const auto& [name, use, bases, inherited, own] : kKeywords) {
    text += strf("\n\nclass {}({}, total=False):\n{}", name, bases, own);
    for (const Option& option : all_options()) {
      const bool is_own = (option.uses & use) != 0 && (option.uses & inherited) == 0;
      if (!is_own || option.name == "loss" || option.name == "group") continue;
      for (const std::string& key : {option.name, option.alias}) {
        if (!key.empty()) text += strf("    {}: {}\n", replaced(key, "-", "_"), python_type(option));
      }
    }
  }
  return text + "\n\n";
}

}  // namespace

std::vector<GeneratedPart> option_pages() {
  return {{"docs/options.md", reference_page()}, {"python/gradloom/_options.py", type_hints()}};
}

}  // namespace gradloom
