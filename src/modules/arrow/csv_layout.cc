#include "csv_layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>

#include "csv_rows.h"
#include "data/tables/numbers.h"

namespace gradloom::data {
namespace {

constexpr size_t kLeastRowsSeen = 8;
constexpr size_t kMostRowsSeen = 200;
constexpr int64_t kBytesSeen = 1 << 20;

bool is_whole(std::string_view cell) {
  return trimmed(cell).find_first_not_of("-0123456789") == std::string_view::npos;
}
bool has_numbers(const CsvRow& row) { return std::ranges::any_of(row.cells, is_number); }

std::vector<CsvRow> first_rows(const std::string& path, char separator, bool has_quotes) {
  CsvRows file(path, separator, has_quotes);
  std::vector<CsvRow> rows;
  for (int64_t bytes = 0; rows.size() < (bytes < kBytesSeen ? kMostRowsSeen : kLeastRowsSeen);) {
    std::optional<CsvRow> row = file.next();
    if (!row) break;
    bytes += rows.emplace_back(std::move(*row)).bytes;
  }
  check(!rows.empty(), "found only empty rows, expected a table");
  return rows;
}

// The first rows, as one separator splits them.
struct Split {
  Split(const std::string& path, char with, const TableOptions& options)
      : separator(with), rows(first_rows(path, separator, options.quotes.value_or(true))) {
    try {
      std::ranges::for_each(rows, check_quotes_close);
    } catch (const Error& error) {  // the rows that it swallows should still count for this separator
      stray_quote = error.what();
      rows = first_rows(path, separator, false);
    }
    // Lines of plain text at the top may be titles, however many they are.
    const auto is_text = [](const CsvRow& row) { return row.cells.size() == 1 && !has_numbers(row); };
    std::map<size_t, size_t> counts;
    for (const CsvRow& row : rows | std::views::drop_while(is_text)) ++counts[row.cells.size()];
    for (const auto& [length, count] : counts) width = count >= counts[width] ? length : width;
    for (const CsvRow& row : rows) {
      misfits += row.cells.size() == width ? 0 : 1;
      for (const std::string_view cell : row.cells) digits += is_number(cell) ? std::ssize(cell) : 0;
    }
  }

  // The separator is the one that splits the rows most alike, and then the one that makes the most text into numbers.
  std::tuple<bool, int64_t, int64_t> fit() const { return {width > 1, -misfits, digits}; }

  char separator;
  std::vector<CsvRow> rows;
  size_t width = 1;  // that most rows have
  int64_t misfits = 0;
  int64_t digits = 0;
  std::string stray_quote;  // the message about one
};

std::string spell_separator(char separator) {
  static const std::map<char, const char*> kNames = {
      {',', "comma"}, {';', "semicolon"}, {'\t', "tab"}, {'|', "bar"}, {' ', "space"}};
  return strf("--separator {}", kNames.at(separator));
}

// Whether the rows are single numbers, which the other split cuts at their commas or spaces.
bool may_be_one_column(const Split& whole, const Split& cut) {
  const auto is_one_number = [](const CsvRow& row) { return row.cells.size() == 1 && parse_number(row.cells[0]); };
  return cut.width > 1 && std::ranges::all_of(whole.rows | std::views::drop(1), is_one_number) &&
         (cut.separator == ' ' || cut.rows[0].cells.size() == 1 || is_one_number(whole.rows[0]));
}

Split choose_separator(const std::string& path, const CsvRequest& request) {
  const TableOptions& options = request.options;
  if (options.separator) return {path, *options.separator, options};
  Split tabs(path, '\t', options);
  const auto ask = [&](const char* cause, char first, char second) {
    request.ask({strf("What separates the cells of {}? {}.", path, cause),
                 {},
                 {spell_separator(first), spell_separator(second)}});
  };
  std::vector<Split> splits;
  for (const char separator : {'\t', ';', ',', '|'}) splits.emplace_back(path, separator, options);
  std::ranges::stable_sort(splits, std::greater(), &Split::fit);
  // Spaces are also in names, and beside other separators.
  if (splits[0].digits == 0 || splits[0].width == 1) {
    Split spaces(path, ' ', options);
    if (spaces.digits > 0 && spaces.fit() > splits[0].fit()) splits.insert(splits.begin(), std::move(spaces));
  }
  Split& best = splits[0];
  if (request.least_columns < 2 && may_be_one_column(tabs, best)) {
    if (options.decimal_mark != best.separator) {
      ask("Each row could be one number, and is read so under a separator that it lacks", best.separator, '\t');
    }
    return tabs;
  }
  const bool is_named = best.separator == '\t' && lowercase(path).find(".tsv") != std::string::npos;
  if (best.width > 1 && best.fit() == splits[1].fit() && !is_named) {
    ask("Two characters split its rows equally well", best.separator, splits[1].separator);
  }
  return std::move(best);
}

// How a row's cells compare with those below them, counted over the columns.
struct Contrast {
  size_t numbers = 0;    // above numbers
  size_t apart = 0;      // of those: far from the rest, or whole above fractions
  size_t fractions = 0;  // of those
  size_t names = 0;      // words above numbers
  size_t words = 0;      // above words
  size_t recurring = 0;  // of those

  void add(std::string_view cell, const std::vector<std::string_view>& below) {
    std::vector<double> values;
    for (const std::string_view other : below) {
      if (is_number(other)) values.push_back(parse_number(other).value_or(0));
    }
    const auto is_word = [](std::string_view text) { return !parse_number(text); };
    const bool is_numeric = std::ssize(values) > std::ranges::count_if(below, is_word);
    if (is_word(cell)) {
      ++(is_numeric ? names : words);
      recurring += !is_numeric && std::ranges::count(below, cell, trimmed) > 0 ? 1 : 0;
    } else if (is_number(cell) && (is_numeric || below.empty())) {
      ++numbers;
      fractions += is_whole(cell) ? 0 : 1;
      if (values.size() < 2) return;
      const auto [least, most] = std::ranges::minmax(values);
      const bool is_far = std::abs(parse_number(cell).value_or(0) - std::midpoint(least, most)) > 3 * (most - least) &&
                          most > least && values.size() > 2;
      const auto is_whole_number = [](std::string_view text) { return is_whole(text) && is_number(text); };
      apart += is_far || (is_whole(cell) && std::ranges::none_of(below, is_whole_number)) ? 1 : 0;
    }
  }
};

// As pandas names columns that have no names, perhaps after its index.
bool counts_from_zero(const Strings& cells) {
  const size_t first = cells.size() > 1 && cells[0].empty() ? 1 : 0;
  for (size_t i = first; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i - first)) return false;
  }
  return true;
}

// Whether the first of the rows holds names and not data. Nothing if it could be either.
std::optional<bool> is_header(const Strings& cells, std::span<const CsvRow> below) {
  Contrast found;
  for (size_t i = 0; i < cells.size(); ++i) {
    std::vector<std::string_view> column;
    for (const CsvRow& row : below) {
      if (row.cells.size() == cells.size()) column.push_back(row.cells[i]);
    }
    found.add(cells[i], column);
  }
  const bool are_apart = found.numbers > 0 && found.apart == found.numbers;
  if (found.names > 0) {
    // A word among ordinary numbers may be a slip in a row of data.
    const bool is_clear = found.numbers == 0 || are_apart || (found.fractions == 0 && found.apart > 0);
    return is_clear ? std::optional(true) : std::nullopt;
  }
  if (found.recurring > 0) return false;
  if (found.numbers == 0) return found.words > 0;
  if (std::set(cells.begin(), cells.end()).size() < cells.size()) return false;
  if (counts_from_zero(cells)) {
    return cells.size() > 1 && (cells[0].empty() || found.apart > 0) ? std::optional(true) : std::nullopt;
  }
  const bool has_label = found.words > 0 || cells[0].empty();  // above the rows' names, or pandas's index
  if (has_label && are_apart) return true;
  return are_apart || (has_label && found.fractions == 0) ? std::nullopt : std::optional(false);
}

// The columns that the options or the model name are either in the header, or numbered from 1 for lack of one.
std::optional<bool> is_header_by_names(const Strings& cells, const Strings& names) {
  const std::set<std::string> present(cells.begin(), cells.end());
  const auto is_present = [&](const std::string& name) { return present.contains(name); };
  const auto is_position = [&](const std::string& name) {
    const double position = is_whole(name) ? parse_number(name).value_or(0) : 0;
    return position >= 1 && position <= static_cast<double>(cells.size());
  };
  const bool are_positions = std::ranges::all_of(names, is_position);
  if (are_positions) return std::ranges::all_of(names, is_present) ? std::nullopt : std::optional(false);
  return std::ranges::any_of(names, is_present) ? std::optional(true) : std::nullopt;
}

Strings texts_of(const CsvRow& row) {
  Strings texts;
  for (const std::string_view cell : row.cells) texts.emplace_back(trimmed(cell));
  return texts;
}

}  // namespace

CsvLayout find_layout(const std::string& path, const CsvRequest& request) {
  const Split split = choose_separator(path, request);
  const std::span<const CsvRow> rows = split.rows;
  check(split.stray_quote.empty(), "{}", split.stray_quote);
  // A title has another length than the table, or fills half of its columns at most.
  auto first = std::ranges::find_if(
      rows, [&](const CsvRow& row) { return row.cells.size() == split.width && 2 * row.filled() > split.width; });
  if (first == rows.end()) first = std::ranges::find(rows, split.width, [](auto& row) { return row.cells.size(); });
  if (first == rows.end()) first = rows.begin();
  const auto judge = [&](auto row) { return is_header(texts_of(*row), {row + 1, rows.end()}); };
  // R names or numbers the rows, and leaves their column out of the header.
  const auto counts_rows = [&](auto row) {
    return row + 1 != rows.end() && row[0].cells[0] == "1" && row[1].cells[0] == "2";
  };
  const auto lacks_index = [&](auto row) {
    return row->cells.size() + 1 == split.width && row + 1 != rows.end() &&
           (split.width > 2 ? row[1].starts_quoted || !parse_number(row[1].cells[0]) || counts_rows(row + 1)
                            : row->starts_quoted && row[1].starts_quoted);
  };
  // Above data, only words in the first cell are a title. Any other row is a sparse or a short one of the table.
  const auto is_title = [&](auto row) {
    return row->filled() == 1 && !parse_number(row->cells[0]) && !lacks_index(row);
  };
  while (first != rows.begin() && judge(first) != true && !is_title(first - 1)) --first;

  Strings cells = texts_of(*first);
  const std::span<const CsvRow> below(first + 1, rows.end());
  const auto ends_empty = [](const CsvRow& row) { return row.cells.back().empty(); };
  if (cells.size() + 1 == split.width && std::ranges::all_of(below, ends_empty)) {
    cells.emplace_back();  // each row of data ends with a separator
  } else if (lacks_index(first)) {
    cells.emplace(cells.begin());
  } else if (cells.size() == split.width + 1 && cells[0] == "#") {
    cells.erase(cells.begin());  // as NumPy writes a header
  }
  std::optional<bool> has_header = request.options.header;
  if (!has_header) {
    const std::optional<bool> by_cells = is_header(cells, below);
    const std::optional<bool> by_names = is_header_by_names(cells, request.names);
    if (by_cells != false || by_names != true) has_header = by_cells ? by_cells : by_names;
  }
  if (!has_header) {
    request.ask({strf("Is row {} of {} a header, or a sample? It holds {}.", first->number, path, list_some(cells)),
                 {},
                 {"--header", "--no-header"}});
  }
  if (has_header == true && cells[0].empty() && below.size() > 1) {
    check(!below[0].cells[0].empty() || below[1].cells[0].empty() || below[0].cells.size() == 1,
          "row {}: found a second row of names, as pandas writes for a MultiIndex; join the two", below[0].number);
  }
  if (has_header.value_or(true)) return {split.separator, first->number + 1, true, cells};
  Strings positions;
  while (positions.size() < split.width) positions.push_back(std::to_string(positions.size() + 1));
  return {split.separator, first->number, false, positions};
}

}  // namespace gradloom::data
