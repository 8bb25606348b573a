#include "csv_layout.h"

#include <arrow/csv/parser.h>

#include <algorithm>
#include <map>

#include "data/tables/numbers.h"
#include "formats.h"

namespace gradloom::data {
namespace {

constexpr size_t kRowsSeen = 64;

struct Row {
  Strings cells;
  std::string_view text;

  size_t filled() const { return cells.size() - std::ranges::count(cells, ""); }
  size_t numbers() const {
    return std::ranges::count_if(cells, [](const std::string& cell) { return !cell.empty() && parse_number(cell); });
  }
};

// The first rows that are not empty. Each has a parser of its own, since they may differ in length.
std::vector<Row> split_rows(std::string_view text, char separator) {
  const arrow::csv::ParseOptions options = {.delimiter = separator, .ignore_empty_lines = false};
  std::vector<Row> rows;
  for (std::uint32_t used = 1; used > 0 && !text.empty() && rows.size() < kRowsSeen; text.remove_prefix(used)) {
    arrow::csv::BlockParser parser(arrow::system_memory_pool(), options, -1, -1, 1);
    require(parser.ParseFinal(text, &used));
    Row row = {.text = text.substr(0, used)};
    require(parser.VisitLastRow([&](const std::uint8_t* data, std::uint32_t size, bool /*quoted*/) {
      row.cells.emplace_back(trimmed({reinterpret_cast<const char*>(data), size}));
      return arrow::Status::OK();
    }));
    if (row.filled() > 0) rows.push_back(std::move(row));
  }
  return rows;
}

struct Split {
  char separator;
  std::vector<Row> rows;
  size_t width = 1;     // that most rows have
  size_t agreeing = 0;  // rows that have it, if it is more than 1
};

Split split_at(std::string_view text, char separator) {
  Split split = {separator, split_rows(text, separator)};
  std::map<size_t, size_t> counts;
  for (const Row& row : split.rows) ++counts[row.cells.size()];
  for (const auto& [width, count] : counts) {
    if (count >= counts[split.width]) split.width = width;
  }
  split.agreeing = split.width > 1 ? counts[split.width] : 0;
  return split;
}

// A title fills half of the columns at most, or has another length than the rows and a line of names below it.
const Row& find_header(const Split& split) {
  const Row* earlier = nullptr;
  for (const Row& row : split.rows) {
    if (2 * row.filled() <= split.width) continue;
    if (row.cells.size() == split.width) return earlier && row.numbers() > 0 ? *earlier : row;
    earlier = &row;
  }
  return split.rows[0];
}

// pandas names columns 0, 1, 2... unless it is told otherwise.
bool is_header(const Row& row) {
  if (row.numbers() < row.filled()) return true;
  const size_t first = row.cells[0].empty() ? 1 : 0;
  for (size_t i = first; i < row.cells.size(); ++i) {
    if (row.cells[i] != std::to_string(i - first)) return false;
  }
  return row.cells.size() > 1;
}

}  // namespace

CsvLayout find_layout(std::string_view start) {
  check(start.find('\0') == std::string_view::npos,
        "found zero bytes, as UTF-16 and workbooks have, expected text; save it as CSV in UTF-8");
  if (constexpr std::string_view kMark = "\xef\xbb\xbf"; start.starts_with(kMark)) start.remove_prefix(kMark.size());
  // A tie goes to the others, since commas are also decimal marks.
  Split best = split_at(start, ',');
  for (const char separator : {'|', ';', '\t'}) {
    Split split = split_at(start, separator);
    if (split.agreeing > 0 && split.agreeing + 1 >= best.agreeing) best = std::move(split);
  }
  check(!best.rows.empty(), "found only empty rows, expected a table");

  const Row& first = find_header(best);
  CsvLayout layout = {.separator = best.separator, .has_header = is_header(first), .columns = first.cells};
  for (size_t i = 0; !layout.has_header && i < layout.columns.size(); ++i) layout.columns[i] = std::to_string(i + 1);
  const std::string_view skipped(start.begin(), layout.has_header ? first.text.end() : first.text.begin());
  for (size_t i = 0; i < skipped.size(); ++i) {
    if (skipped[i] == '\n' || (skipped[i] == '\r' && !skipped.substr(i).starts_with("\r\n"))) ++layout.skipped_lines;
  }
  for (const Row& row : best.rows) layout.row_bytes = std::max(layout.row_bytes, std::ssize(row.text));
  return layout;
}

}  // namespace gradloom::data
