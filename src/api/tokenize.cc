// Showing the tokens that training would see.

#include "base/os/atomic_file.h"
#include "base/question.h"
#include "dataset/texts.h"
#include "gradloom/files.h"
#include "gradloom/text.h"

namespace gradloom {
namespace {

// A sample of several sequences has keys for each, such as chosen_input_ids.
std::string line_of(const std::vector<text::Sequence>& sample, const text::Form& form) {
  data::Strings entries;
  for (size_t i = 0; i < sample.size(); ++i) {
    const text::TokenIds& ids = sample[i].ids;
    const std::string prefix = form.kind == text::Form::Kind::kPreference
                                   ? std::string(i == 0 ? "chosen_" : "rejected_")
                               : form.kind == text::Form::Kind::kContrast ? lowercase(form.columns[i]) + "_"
                                                                          : "";
    const auto add = [&](const char* key, const auto& value_at) {
      std::string& entry = entries.emplace_back(strf("{:?}: [", prefix + key));
      for (size_t token = 0; token < ids.size(); ++token)
        entry.append(token > 0 ? ", " : "") += std::to_string(value_at(token));
      entry += ']';
    };
    add("input_ids", [&](size_t token) { return ids[token]; });
    if (form.predicts_tokens())
      add("labels", [&](size_t token) { return sample[i].marks[token] != 0 ? ids[token] : text::kUncounted; });
  }
  return "{" + join(entries) + "}\n";
}

}  // namespace

void write_tokens(const std::string& path, const std::string& data, const DataOptions& options) {
  require(!options.text.tokenizer.empty(), "there is no tokenizer");
  const text::Language language(options.text.tokenizer);
  Files files;
  for (const std::string& file : language.files()) files.reads(file);
  files.reads(data).writes("--out", path).check();
  const std::optional<text::Form> form = find_form(data, nullptr, {}, options);
  if (!form) fail("{}: expected text, in a .txt, .jsonl, .csv or .parquet file", data);
  const auto ask = [](const Question& question) { throw OpenQuestions({question}); };

  AtomicFile file(path);
  std::string lines;
  const auto add_line = [&](const std::vector<text::Sequence>& sample, int64_t /*row*/) {
    lines += line_of(sample, *form);
    if (lines.size() > 1 << 16) file.write(std::exchange(lines, {}));
  };
  text::read_samples(text_file(data, *form, language.longest(), options, ask), language, add_line);
  file.write(lines);
  file.commit();
}

}  // namespace gradloom
