#include "data/tables/json_records.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "data/byte_stream.h"

namespace gradloom::data {
namespace {

using Record = nlohmann::ordered_json;

// Cuts the file into the texts of its records, so that one of them at a time is parsed.
class RecordTexts {
 public:
  explicit RecordTexts(const std::string& path) : file_(open_file(path)), block_(file_.signature()) {
    check(!block_.starts_with("\xff\xfe") && !block_.starts_with("\xfe\xff"), "found UTF-16 text; save it as UTF-8");
    if (block_.starts_with("\xef\xbb\xbf")) position_ = 3;
    is_in_array_ = skip_space() == '[';
    if (is_in_array_) take();
  }

  // Of the record that came last.
  int64_t line() const { return first_line_; }

  // Empty at the end.
  std::string next() {
    if (is_in_array_ && skip_space() == ',') take();
    if (is_in_array_ && skip_space() == ']') {
      take();
      check(skip_space() == EOF, "line {}: found more after the array; put one JSON object on each line", line_);
      is_in_array_ = false;
    }
    const bool has_ended = skip_space() == EOF;
    check(!has_ended || !is_in_array_, "the array does not end; {}", kReplaceFile);
    first_line_ = line_;
    return has_ended ? "" : take_record();
  }

 private:
  static constexpr int kDeepest = 64;
  static constexpr size_t kLongest = 64 << 20;

  std::string take_record() {
    std::string text;
    int depth = 0;
    bool is_in_string = false;
    while (peek() != EOF && (is_in_array_ ? text.empty() || depth > 0 : peek() != '\n')) {
      const char byte = text.append(1, take()).back();
      if (byte == '"') is_in_string = !is_in_string;
      if (is_in_string && byte == '\\' && peek() != EOF && peek() != '\n') text += take();
      if (!is_in_string) depth += byte == '{' || byte == '[' ? 1 : byte == '}' || byte == ']' ? -1 : 0;
      if (depth > kDeepest) fail("line {}: the JSON is nested more than {} deep", line_, kDeepest);
      if (text.size() > kLongest) fail("line {}: found a record of more than 64 MiB; divide it", first_line_);
    }
    return text;
  }

  int peek() {
    if (position_ == block_.size()) {
      block_.clear();
      position_ = 0;
      if (!file_.append_to(block_, 1 << 16)) return EOF;
    }
    return static_cast<unsigned char>(block_[position_]);
  }

  char take() {
    if (block_[position_] == '\n') ++line_;
    return block_[position_++];
  }

  int skip_space() {
    while (peek() == ' ' || peek() == '\t' || peek() == '\r' || peek() == '\n') take();
    return peek();
  }

  ByteStream file_;
  std::string block_;
  size_t position_ = 0;
  bool is_in_array_ = false;
  int64_t line_ = 1;
  int64_t first_line_ = 1;
};

class JsonReader : public TableReader {
 public:
  explicit JsonReader(const std::string& path) : texts_(path) {
    read_some();
    check(!records_.empty(), "found no records, expected a JSON object on each line");
    for (const auto& entry : records_[0].items()) columns_.push_back(entry.key());
  }

  const Strings& columns() const override { return columns_; }
  bool has_header() const override { return true; }
  char separator() const override { return 0; }

  Ints next() override {
    if (std::exchange(has_begun_, true)) read_some();
    return lines_;
  }

  // They are numbers if all are, or are lists of as many numbers.
  Cells cells(size_t column) override {
    Cells cells;
    bool are_numbers = true;
    cell_texts_.clear();
    for (size_t row = 0; row < records_.size(); ++row) {
      const Record value = records_[row].value(columns_[column], Record());
      cell_texts_.push_back(value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump());
      const Record items = value.is_array() ? value : Record::array({value});
      are_numbers = are_numbers && !items.empty() && cells.numbers.size() == row * items.size();
      for (const Record& item : items) {
        are_numbers = are_numbers && (item.is_number() || item.is_null());
        cells.numbers.push_back(item.is_number() ? item.get<double>() : NAN);
      }
    }
    return are_numbers ? cells : Cells{{cell_texts_.begin(), cell_texts_.end()}, {}};
  }

  std::vector<Record> records() override { return records_; }

 private:
  void read_some() {
    records_.clear();
    lines_.clear();
    for (size_t bytes = 0; bytes < 1 << 18;) {
      const std::string text = texts_.next();
      if (text.empty()) return;
      bytes += text.size();
      lines_.push_back(texts_.line());
      try {
        records_.push_back(Record::parse(text));
      } catch (const Record::exception& error) {
        // The library's own place is within the record, and its message ends with all that it has read.
        const std::string_view message = error.what();
        const std::string_view cause = message.substr(message.find(": ") + 1);
        fail("line {} is not valid JSON:{:.120}", texts_.line(),
             valid_utf8(cause.substr(0, cause.find("; last read"))));
      }
      check(records_.back().is_object(), "line {}: found a JSON {}, expected an object", texts_.line(),
            records_.back().type_name());
    }
  }

  RecordTexts texts_;
  Strings columns_;
  std::vector<Record> records_;
  Ints lines_;
  Strings cell_texts_;
  bool has_begun_ = false;
};

}  // namespace

std::unique_ptr<TableReader> read_json_records(const std::string& path) { return std::make_unique<JsonReader>(path); }

}  // namespace gradloom::data
