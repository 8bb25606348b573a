#include "text/samples/chat.h"

#include <nlohmann/json.hpp>

#include "data/text.h"
#include "gradloom/words.h"

namespace gradloom::text {
namespace {

using Json = ChatFormat::Json;

size_t common_prefix(std::string_view a, std::string_view b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

std::string_view part_of(const Rendering& rendering, Interval bytes) {
  return std::string_view(rendering.text).substr(bytes.begin, bytes.size());
}

Json first_messages(Json chat, size_t count) {
  Json& messages = chat["messages"];
  messages.erase(messages.begin() + static_cast<int64_t>(count), messages.end());
  return chat;
}

// The tokens that hold any of these bytes.
Interval tokens_over(const Encoding& encoding, Interval bytes) {
  const std::vector<Interval>& spans = encoding.spans;
  const auto first = std::ranges::upper_bound(spans, bytes.begin, {}, &Interval::end);
  const auto end = std::ranges::lower_bound(first, spans.end(), bytes.end, {}, &Interval::begin);
  return {first - spans.begin(), end - spans.begin()};
}

// A misspelt role would be rendered, and would silently teach nothing.
void check_roles(const Json& messages) {
  const auto says = [&](const char* role) {
    return std::ranges::any_of(messages, [&](const Json& message) { return message["role"] == role; });
  };
  for (size_t i = 0; i < messages.size(); ++i) {
    check(messages[i].is_object() && messages[i].value("role", Json()).is_string(),
          R"(message {} has no role; expected {{"role": ..., "content": ...}})", i + 1);
    check(messages[i].contains("tool_calls") || !messages[i].value("content", Json()).is_null(),
          "message {} has no content", i + 1);
  }
  const bool has_answer = says("assistant");
  for (const Json& message : messages) {
    const auto& role = message["role"].get_ref<const std::string&>();
    const std::string plain = lowercase(data::trimmed(role));
    const bool may_be_assistant =
        !nearest_word(plain, {"assistant"}).empty() || plain == "gpt" || plain == "model" || plain == "bot";
    check(
        role == "assistant" || role == "user" || role == "system" || (has_answer && !may_be_assistant),
        "found the role '{:.40}', but only what the role 'assistant' says counts; call them system, user and assistant",
        role);
  }
}

// A template that knows no tools would turn a call into an empty answer.
void check_calls_are_written(const Json& message, std::string_view turn) {
  Json calls = message.value("tool_calls", Json::array());
  if (message.contains("function_call")) calls = Json::array({message["function_call"]});
  for (const Json& call : calls) {
    const Json& function = call.contains("function") ? call["function"] : call;
    const Json name = function.contains("name") ? function["name"] : Json();
    check(!name.is_string() || turn.find(name.get_ref<const std::string&>()) != std::string::npos,
          "the chat template leaves out the call of {:.60}; use one that has tools, or write the call in the content",
          name.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
}

}  // namespace

ChatFormat::ChatFormat(const Language& language) : language_(language) {
  check(language.templates().contains("default"),
        "{} has no chat template; put the model's tokenizer_config.json or chat_template.jinja beside it",
        language.path());
  with_context("the chat template", [&] {
    for (const auto& [name, source] : language.templates()) {
      if (name == "default" || name == "tool_use") templates_.emplace(name, Template(source));
    }
    try_answers();
  });
}

Rendering ChatFormat::render(Json chat, bool prompts) const {
  for (const auto& [name, token] : language_.special_tokens()) chat.emplace(name, token);
  chat.emplace("tools", nullptr);
  chat.emplace("documents", nullptr);
  chat["add_generation_prompt"] = prompts;
  const bool uses_tools = !chat["tools"].is_null() && templates_.contains("tool_use");
  return templates_.at(uses_tools ? "tool_use" : "default").render(chat, language_.today());
}

// Where no loop shows it, it is what the message adds to the chat before it.
Interval ChatFormat::turn_in(const Rendering& whole, const Json& chat, size_t message) const {
  if (!whole.turns[message].empty()) return whole.turns[message];
  const std::string before = message > 0 ? render(first_messages(chat, message), false).text : "";
  const std::string after = render(first_messages(chat, message + 1), false).text;
  check(whole.text.starts_with(after) && after.starts_with(before),
        "the template does not show where message {} lies in the text, so what counts is not known", message + 1);
  return {std::ssize(before), std::ssize(after)};
}

void ChatFormat::try_answers() {
  constexpr std::string_view kAnswer = "Zyxw";
  Json chat;
  for (const char* role : {"user", "assistant", "user", "assistant"}) {
    chat["messages"].push_back({{"role", role}, {"content", role[0] == 'u' ? "Q" : kAnswer}});
  }
  const Rendering whole = render(chat, false);
  const std::string_view earlier = part_of(whole, turn_in(whole, chat, 1));
  const Interval last = turn_in(whole, chat, 3);
  check(earlier.find(kAnswer) != std::string::npos && part_of(whole, last).find(kAnswer) != std::string::npos,
        "it does not write what the assistant says");
  header_ = earlier.substr(0, earlier.find(kAnswer));

  // What a prompt does not give, the model has to learn to write.
  const std::string plain = render(first_messages(chat, 1), false).text;
  const std::string prompted = render(first_messages(chat, 1), true).text;
  const std::string_view prompt = std::string_view(prompted).substr(common_prefix(plain, prompted));
  if (const size_t shared = common_prefix(header_, prompt); shared > 0) header_.resize(shared);

  const Encoding encoding = language_.tokenizer().encode(whole.text);
  const auto after_answer = static_cast<int64_t>(whole.text.rfind(kAnswer) + kAnswer.size());
  const Interval trailer = tokens_over(encoding, {after_answer, last.end});
  for (int64_t token = trailer.begin; token < trailer.end; ++token) {
    if (language_.tokenizer().is_special(encoding.ids[token])) end_of_turn_ = encoding.ids[token];
  }
  const int64_t next = tokens_over(encoding, turn_in(whole, chat, 1)).end;
  if (!end_of_turn_ && language_.tokenizer().is_special(encoding.ids[next])) start_of_next_ = encoding.ids[next];
}

// A turn, less what the model is given and so need not write. Rendering a prompt for every turn would take quadratic
// time, so that is done only where the usual header may not be all.
Interval ChatFormat::answer_in(const Rendering& whole, const Json& chat, size_t message) const {
  const Json& messages = chat["messages"];
  const Interval turn = turn_in(whole, chat, message);
  Interval answer = {turn.begin + static_cast<int64_t>(common_prefix(part_of(whole, turn), header_)), turn.end};
  const bool is_last = message + 1 == messages.size();
  if (message > 0 && (is_last || messages[message - 1]["role"] != "user")) {
    const std::string prompt = render(first_messages(chat, message), true).text;
    if (whole.text.starts_with(prompt) && std::ssize(prompt) < turn.end)
      answer.begin = std::max(answer.begin, std::ssize(prompt));
  }
  // Some templates write a tool's result inside the turn that called it.
  if (!is_last && messages[message + 1]["role"] == "tool" && whole.turns[message + 1].end <= turn.end) {
    const auto own =
        static_cast<int64_t>(common_prefix(whole.text, render(first_messages(chat, message + 1), false).text));
    if (own > answer.begin) answer.end = std::min(answer.end, own);
  }
  check_calls_are_written(messages[message], part_of(whole, turn));
  return answer;
}

// A turn ends with its end token, or else with its last special one. In a template that gives it none, the next turn's
// first token ends it.
Interval ChatFormat::counted_tokens(const Encoding& encoding, Interval bytes) const {
  const Tokenizer& tokenizer = language_.tokenizer();
  Interval tokens = tokens_over(encoding, bytes);
  // A header's token may take in the space after it.
  if (!tokens.empty() && encoding.spans[tokens.begin].begin < bytes.begin &&
      tokenizer.is_added(encoding.ids[tokens.begin]))
    ++tokens.begin;
  if (!end_of_turn_) {
    if (tokens.end < std::ssize(encoding.ids) && tokenizer.is_special(encoding.ids[tokens.end])) ++tokens.end;
    return tokens;
  }
  for (const bool takes_any : {false, true}) {
    for (int64_t end = tokens.end; end > tokens.begin; --end) {
      const TokenId id = encoding.ids[end - 1];
      if (id == end_of_turn_ || (takes_any && tokenizer.is_special(id))) return {tokens.begin, end};
    }
  }
  return tokens;
}

Sequence ChatFormat::encode(const Json& chat, size_t first) const {
  const Json& messages = chat["messages"];
  check_roles(messages);
  const Rendering whole = with_context("the chat template", [&] { return render(chat, false); });
  const Encoding encoding = language_.tokenizer().encode(whole.text);
  Sequence sequence = {encoding.ids, TokenIds(encoding.ids.size())};
  for (size_t message = first; message < messages.size(); ++message) {
    // A weight of 0 is how OpenAI's format keeps a turn from counting.
    if (messages[message]["role"] != "assistant" || messages[message].value("weight", Json()) == 0) continue;
    const Interval tokens = counted_tokens(encoding, answer_in(whole, chat, message));
    std::fill(sequence.marks.begin() + tokens.begin, sequence.marks.begin() + tokens.end, 1);
    // Without it, a chat of one exchange would never teach the model to stop.
    const bool is_open = message + 1 == messages.size() && tokens.end == std::ssize(encoding.ids) &&
                         !messages[message].contains("tool_calls");
    if (is_open && start_of_next_ && sequence.ids.back() != start_of_next_) {
      sequence.ids.push_back(*start_of_next_);
      sequence.marks.push_back(1);
    }
  }
  return sequence;
}

TokenIds ChatFormat::prompt(const Json& chat) const {
  return language_.tokenizer().encode(with_context("the chat template", [&] { return render(chat, true).text; })).ids;
}

}  // namespace gradloom::text
