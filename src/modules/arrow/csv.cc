#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "csv_layout.h"
#include "csv_rows.h"
#include "data/tables/numbers.h"
#include "formats.h"

namespace gradloom::data {
namespace {

constexpr int64_t kBytesAtATime = 1 << 20;
constexpr size_t kRowsAtATime = 512;

// Whether the lines that the row spans would be rows of the table if quotes meant nothing. Prose may look like a row
// of words by chance, so then every line must. With one column, any line would.
bool may_hide_rows(const CsvRow& row, char separator) {
  if (row.cells.size() == 1) return false;
  const bool has_numbers = std::ranges::any_of(row.cells, is_number);
  int64_t alike = 0;
  int64_t others = 0;
  for (const auto line : std::views::split(row.lines, row.lines.find('\n') == std::string::npos ? '\r' : '\n')) {
    std::vector<std::string_view> cells;
    for (const auto cell : std::views::split(line, separator)) cells.push_back(trimmed({cell.begin(), cell.end()}));
    if (std::ranges::all_of(cells, &std::string_view::empty)) continue;
    const bool is_alike = cells.size() == row.cells.size() && (!has_numbers || std::ranges::any_of(cells, is_number));
    ++(is_alike ? alike : others);
  }
  return alike > 1 && (has_numbers ? alike > others : others == 0);
}

// Every column is read as text, since which are numbers, and how they are spelt, is for the caller to say.
class CsvReader : public TableReader {
 public:
  CsvReader(const std::string& path, const CsvRequest& request)
      : path_(path),
        ask_(request.ask),
        trusts_quotes_(request.options.quotes.has_value()),
        layout_(find_layout(path, request)),
        file_(path, layout_.separator, request.options.quotes.value_or(true)) {}

  const Strings& columns() const override { return layout_.columns; }
  bool has_header() const override { return layout_.has_header; }
  char separator() const override { return layout_.separator; }

  Ints next() override {
    Ints numbers;
    rows_.clear();
    for (int64_t bytes = 0; bytes < kBytesAtATime && rows_.size() < kRowsAtATime;) {
      std::optional<CsvRow> row = file_.next();
      if (!row) break;
      if (!row->lines.empty()) check_quotes(*row);
      if (row->number < layout_.first_row) continue;
      check_length(*row);
      bytes += row->bytes;
      numbers.push_back(row->number);
      rows_.push_back(std::move(*row));
    }
    return numbers;
  }

  Cells cells(size_t column) override {
    Cells cells;
    cells.texts.reserve(rows_.size());
    for (const CsvRow& row : rows_) cells.texts.push_back(row.cells[column]);
    return cells;
  }

  std::vector<nlohmann::ordered_json> records() override {
    std::vector<nlohmann::ordered_json> records(rows_.size());
    for (size_t row = 0; row < rows_.size(); ++row) {
      for (size_t i = 0; i < columns().size(); ++i) records[row][columns()[i]] = rows_[row].cells[i];
    }
    return records;
  }

 private:
  // Two stray quotes may also close each other.
  void check_quotes(const CsvRow& row) {
    check_quotes_close(row);
    if (trusts_quotes_ || !may_hide_rows(row, layout_.separator)) return;
    trusts_quotes_ = true;
    ask_({strf("Do the quotes in row {} of {} enclose one cell? Each line between them looks like a row of its own.",
               row.number, path_),
          {},
          {"--quotes", "--no-quotes"}});
  }

  void check_length(const CsvRow& row) const {
    if (row.cells.size() == layout_.columns.size()) return;
    fail(
        "row {}: found {} cells in {:?}, expected {}, up to the column '{}'; complete the row, or put text that holds "
        "{:?} in quotes",
        row.number, row.cells.size(), join(row.cells, std::string(1, layout_.separator).c_str()).substr(0, 80),
        layout_.columns.size(), layout_.columns.back(), layout_.separator);
  }

  std::string path_;
  Ask ask_;
  bool trusts_quotes_;
  CsvLayout layout_;
  CsvRows file_;
  std::vector<CsvRow> rows_;
};

}  // namespace

std::unique_ptr<TableReader> read_csv(const std::string& path, const CsvRequest& request) {
  return std::make_unique<CsvReader>(path, request);
}

}  // namespace gradloom::data
