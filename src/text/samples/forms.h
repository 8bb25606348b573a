// The forms that data for a language model or an encoder takes, and the tokens of each.
#pragma once

#include "data/tables/table_io.h"
#include "text/samples/language.h"
#include "text/samples/sequences.h"

namespace gradloom::text {

struct Form {
  enum class Kind : std::uint8_t { kProse, kText, kCompletion, kChat, kPreference, kContrast, kEncoded };
  Kind kind;
  data::Strings columns;  // as the file spells them

  bool predicts_tokens() const { return kind != Kind::kContrast && kind != Kind::kEncoded; }
  // The sequences of one sample.
  int64_t group() const { return kind == Kind::kPreference ? 2 : kind == Kind::kContrast ? std::ssize(columns) : 1; }
  // That it implies. Texts with labels imply none.
  std::string loss() const;
};

// Those that a table of these columns could have.
std::vector<Form> forms_among(const data::Strings& columns);
// The names of all the forms' columns, for finding a table's header.
data::Strings form_columns();

struct TextFile {
  std::string path;
  Form form;
  data::CsvRequest csv;
  int64_t length;  // at which a sequence is cut
  std::function<void(const std::string&)> notify;
};

// Shows `take` each sample, with the number of its row, and then reports what was cut. Fails, with the file and the
// line, on a bad one, and if nothing would count.
using TakeSample = std::function<void(const std::vector<Sequence>& sample, int64_t row)>;
void read_samples(const TextFile& file, const Language& language, const TakeSample& take);

}  // namespace gradloom::text
