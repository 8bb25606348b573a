#include "base/question.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"

namespace gradloom {
namespace {

std::string describe(const std::vector<Question>& questions) {
  std::string text = questions.size() == 1
                         ? "there is a question that the files do not answer:"
                         : strf("there are {} questions that the files do not answer:", questions.size());
  for (const Question& question : questions) {
    text += strf("\n  {}\n    Answer with {}", question.text, join(question.options, "  or  "));
  }
  return text;
}

}  // namespace

OpenQuestions::OpenQuestions(const std::vector<Question>& questions)
    : UsageError(describe(questions)), questions_(std::make_shared<std::vector<Question>>(questions)) {}

std::string spell_option(const std::string& option, const std::string& value) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_.,:/=-").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!value.empty() && std::ranges::all_of(value, is_plain)) return option + " " + value;
  std::string quoted;
  for (const char c : value) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return strf("{} '{}'", option, quoted);
}

std::string spell_list(const std::string& option, const std::vector<std::string>& items) {
  std::string list;
  for (const std::string& item : items) {
    if (&item != items.data()) list += ',';
    for (const char c : item) list += c == ',' ? std::string("\\,") : std::string(1, c);
  }
  return spell_option(option, list);
}

}  // namespace gradloom
