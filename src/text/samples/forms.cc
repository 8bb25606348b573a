#include "text/samples/forms.h"

#include <nlohmann/json.hpp>

#include "base/lists.h"
#include "data/tables/header.h"
#include "text/samples/chat.h"
#include "text/samples/plain_text.h"

namespace gradloom::text {
namespace {

using data::Strings;
using Row = nlohmann::ordered_json;
using enum Form::Kind;

// Of those with one kind, the first that fits is taken.
const std::vector<Form>& named_forms() {
  static const std::vector<Form> kForms = {{kText, {"text"}},
                                           {kCompletion, {"prompt", "completion"}},
                                           {kChat, {"messages"}},
                                           {kPreference, {"prompt", "chosen", "rejected"}},
                                           {kPreference, {"chosen", "rejected"}},
                                           {kContrast, {"anchor", "positive", "negative"}},
                                           {kContrast, {"anchor", "positive"}}};
  return kForms;
}

const Row& cell(const Row& row, const std::string& column) {
  check(row.contains(column) && !row[column].is_null(), "found no '{}'", column);
  return row[column];
}

const std::string& text_in(const Row& row, const std::string& column) {
  const Row& value = cell(row, column);
  check(value.is_string(), "'{}' is of the type {}, expected text", column, value.type_name());
  return value.get_ref<const std::string&>();
}

// A table's writer gives every message the keys that any has, and a template would take those for present.
Row messages_in(const Row& row, const std::string& column) {
  const Row& messages = cell(row, column);
  check(messages.is_array() && !messages.empty(), "'{}' is no list of messages, which only JSON and Parquet can hold",
        column);
  Row cleaned = Row::array();
  for (const Row& message : messages) {
    check(message.is_object(), "'{}' holds a {}, expected messages with a role and a content", column,
          message.type_name());
    Row& copy = cleaned.emplace_back(Row::object());
    for (const auto& [key, value] : message.items()) {
      if (!value.is_null()) copy[key] = value;
    }
    copy.emplace("content", nullptr);
  }
  return cleaned;
}

class RowEncoder {
 public:
  RowEncoder(const TextFile& file, const Language& language)
      : form_(file.form), length_(file.length), language_(language) {
    if (form_.kind == kChat) chat_.emplace(language);
  }

  std::vector<Sequence> encode(const Row& row) {
    const Strings& columns = form_.columns;
    switch (form_.kind) {
      case kCompletion: return {answer(row, columns[1])};
      case kChat: return {chat(row, messages_in(row, columns[0]), 0)};
      case kPreference: return preference(row);
      case kContrast: return contrast(row);
      case kEncoded:
        return {encoded(text_in(row, columns[0]), columns.size() > 1 ? &text_in(row, columns[1]) : nullptr)};
      default: return {completed("", text_in(row, columns[0]))};
    }
  }

 private:
  // The two are encoded as one text, as the model will meet them. A token that holds any of the completion counts.
  Sequence completed(const std::string& prompt, const std::string& completion) const {
    const Encoding encoding = language_.begin(prompt + completion);
    Sequence sequence = {encoding.ids};
    for (const Interval span : encoding.spans)
      sequence.marks.push_back(prompt.empty() || span.end > std::ssize(prompt) ? 1 : 0);
    if (sequence.ids.size() < 2 || sequence.ids.back() != language_.end_token() || sequence.marks.back() == 0) {
      sequence.ids.push_back(language_.end_token());
      sequence.marks.push_back(1);
    }
    return sequence;
  }

  Sequence chat(const Row& row, Row messages, size_t first) {
    Row variables = row.value("chat_template_kwargs", Row());
    check(variables.is_null() || variables.is_object(), "'chat_template_kwargs' is no object");
    if (const Row system = row.value("system", Row());
        system.is_string() && !system.get<std::string>().empty() && messages[0].value("role", Row()) != "system") {
      messages.insert(messages.begin(), Row{{"role", "system"}, {"content", system}});
      ++first;
    }
    variables["messages"] = std::move(messages);
    for (const char* name : {"tools", "documents"}) {
      const Row value = row.value(name, Row());
      // They are often stored as JSON in a string, since their shapes differ from row to row.
      variables[name] = value.is_string() ? Row::parse(value.get<std::string>(), is_shallow, false) : value;
      check(!variables[name].is_discarded(), "'{}' is a text that is not valid JSON", name);
    }
    return (chat_ ? *chat_ : chat_.emplace(language_)).encode(variables, first);
  }

  // The first column is the prompt. Both are texts, or both are messages.
  Sequence answer(const Row& row, const std::string& column) {
    const std::string& prompt = form_.columns[0];
    if (!cell(row, prompt).is_array()) return completed(text_in(row, prompt), text_in(row, column));
    Row messages = messages_in(row, prompt);
    const size_t first = messages.size();
    Row rest = messages_in(row, column);
    // An answer may repeat its prompt.
    if (rest.size() > first && std::equal(messages.begin(), messages.end(), rest.begin())) messages.clear();
    for (Row& message : rest) messages.push_back(std::move(message));
    return chat(row, std::move(messages), first);
  }

  // Unless the prompt is given apart, each answer is a whole chat, and the prompt is what they have in common.
  std::vector<Sequence> preference(const Row& row) {
    const std::string& chosen = form_.columns[form_.columns.size() - 2];
    const std::string& rejected = form_.columns.back();
    if (form_.columns.size() == 3 && (cell(row, form_.columns[0]).is_array() || !cell(row, chosen).is_array())) {
      return {answer(row, chosen), answer(row, rejected)};
    }
    if (!cell(row, chosen).is_array()) {
      const std::string& better = text_in(row, chosen);
      const std::string& worse = text_in(row, rejected);
      const size_t shared = better.find_last_of(" \n", std::ranges::mismatch(better, worse).in1 - better.begin() - 1);
      check(!better.empty() && worse.starts_with(better[0]) && shared != std::string::npos,
            "found no 'prompt', and '{}' and '{}' do not begin with the same words", chosen, rejected);
      const std::string prompt = better.substr(0, shared);
      return {completed(prompt, better.substr(shared)), completed(prompt, worse.substr(shared))};
    }
    const Row better = messages_in(row, chosen);
    const Row worse = messages_in(row, rejected);
    const auto shared = static_cast<size_t>(std::ranges::mismatch(better, worse).in1 - better.begin());
    check(shared > 0, "'{}' and '{}' do not begin with the same message, so they answer no one prompt", chosen,
          rejected);
    return {chat(row, better, shared), chat(row, worse, shared)};
  }

  std::vector<Sequence> contrast(const Row& row) const {
    check(form_.columns.size() > 2 || !row.contains("negative"),
          "found a 'negative', which the first sample lacks; give one in all or in none");
    std::vector<Sequence> texts;
    for (const std::string& column : form_.columns) {
      check(!text_in(row, column).empty(), "'{}' is empty", column);
      texts.push_back(encoded(text_in(row, column), nullptr));
    }
    return texts;
  }

  // An encoder needs the special tokens around its texts, so the texts are cut inside those, the longer one first.
  Sequence encoded(const std::string& first, const std::string* second) const {
    const Tokenizer& tokenizer = language_.tokenizer();
    TokenIds one = tokenizer.encode(first).ids;
    TokenIds other = second != nullptr ? tokenizer.encode(*second).ids : TokenIds();
    const TokenIds* pair = second != nullptr ? &other : nullptr;
    const int64_t whole = std::ssize(tokenizer.frame(one, pair).ids);
    const bool is_first_longer = std::min(std::ssize(one), length_) > std::min(std::ssize(other), length_);
    TokenIds& longer = is_first_longer ? one : other;
    TokenIds& shorter = is_first_longer ? other : one;
    const int64_t room =
        std::max<int64_t>(std::ssize(one) + std::ssize(other) - std::max<int64_t>(whole - length_, 0), 0);
    shorter.resize(std::min(std::ssize(shorter), room / 2));
    longer.resize(room - std::ssize(shorter));
    const Framed framed = tokenizer.frame(one, pair);
    return {framed.ids, framed.type_ids, whole - std::ssize(framed.ids)};
  }

  static bool is_shallow(int depth, Row::parse_event_t /*event*/, const Row& /*value*/) {
    check(depth < 64, "the JSON is nested more than 64 deep");
    return true;
  }

  const Form& form_;
  int64_t length_;
  const Language& language_;
  std::optional<ChatFormat> chat_;
};

// Cuts the sequences, and counts what that loses.
class Cutter {
 public:
  explicit Cutter(const TextFile& file) : file_(file) {}

  void cut(std::vector<Sequence>& sample) {
    const int64_t lost_before = lost_tokens_;
    bool has_idle = false;
    for (Sequence& sequence : sample) {
      const int64_t length = std::min(std::ssize(sequence.ids), file_.length);
      lost_tokens_ += std::ssize(sequence.ids) - length + sequence.left_out;
      sequence.ids.resize(length);
      sequence.marks.resize(length);
      // Nothing predicts a first token.
      if (file_.form.predicts_tokens() && length > 0) sequence.marks[0] = 0;
      has_idle = has_idle || (file_.form.predicts_tokens() && std::ranges::count(sequence.marks, 1) == 0);
    }
    ++samples_;
    cut_samples_ += lost_tokens_ > lost_before ? 1 : 0;
    idle_samples_ += has_idle ? 1 : 0;
  }

  void report() const {
    check(samples_ > 0, "found no samples");
    check(idle_samples_ < samples_, "no token would count in any sample{}",
          cut_samples_ > 0           ? strf(", once they are cut at {} tokens; raise --sequence-length", file_.length)
          : file_.form.kind == kChat ? "; only what the role 'assistant' says does"
                                     : "");
    if (cut_samples_ > 0) {
      file_.notify(strf("{}: {} of {} samples are cut at {} tokens, which leaves out {} tokens", file_.path,
                        cut_samples_, samples_, file_.length, lost_tokens_));
    }
    if (idle_samples_ > 0) {
      file_.notify(strf("{}: no token counts in {} of {} samples", file_.path, idle_samples_, samples_));
    }
  }

 private:
  const TextFile& file_;
  int64_t samples_ = 0;
  int64_t cut_samples_ = 0;
  int64_t idle_samples_ = 0;
  int64_t lost_tokens_ = 0;
};

using TakeUncut = std::function<void(std::vector<Sequence> sample, int64_t row)>;

void read_prose(const TextFile& file, const Language& language, const TakeUncut& take) {
  TokenIds ids;
  int64_t samples = 0;
  const auto flush = [&] {
    take({{ids, TokenIds(ids.size(), 1)}}, samples++);
    ids.clear();
  };
  stream_tokens(file.path, language, [&](const TokenIds& more) {
    for (const TokenId id : more) {
      ids.push_back(id);
      if (std::ssize(ids) == file.length) flush();
    }
  });
  if (ids.size() > 1) flush();
}

void read_rows(const TextFile& file, RowEncoder& encoder, const TakeUncut& take) {
  const std::unique_ptr<data::TableReader> table = data::open_table(file.path, file.csv);
  for (Ints numbers = table->next(); !numbers.empty(); numbers = table->next()) {
    for (size_t i = 0; const Row& row : table->records()) {
      const int64_t number = numbers[i++];
      with_context(strf("{} {}", data::is_json(file.path) ? "line" : "row", number),
                   [&] { take(encoder.encode(row), number); });
    }
  }
}

}  // namespace

std::string Form::loss() const {
  return kind == kPreference ? "dpo" : kind == kContrast ? "contrastive" : kind == kEncoded ? "" : "cross-entropy";
}

std::vector<Form> forms_among(const Strings& columns) {
  const data::Header header(columns);
  std::vector<Form> forms;
  for (const Form& form : named_forms()) {
    const data::Positions found = header.find(form.columns);
    if (found.size() < form.columns.size() || std::ranges::count(forms, form.kind, &Form::kind) > 0) continue;
    Form& own = forms.emplace_back(Form{form.kind});
    for (const size_t column : found) own.columns.push_back(columns[column]);
    for (const std::string& column : columns) {
      if (form.kind == kContrast && lowercase(column).starts_with("negative_")) own.columns.push_back(column);
    }
  }
  return forms;
}

Strings form_columns() {
  Strings names;
  for (const Form& form : named_forms()) names = chain(std::move(names), form.columns);
  return names;
}

void read_samples(const TextFile& file, const Language& language, const TakeSample& take) {
  RowEncoder encoder(file, language);
  Cutter cutter(file);
  const auto cut_and_take = [&](std::vector<Sequence> sample, int64_t row) {
    cutter.cut(sample);
    take(sample, row);
  };
  with_context(file.path, [&] {
    file.form.kind == kProse ? read_prose(file, language, cut_and_take) : read_rows(file, encoder, cut_and_take);
    cutter.report();
  });
}

}  // namespace gradloom::text
