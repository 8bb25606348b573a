// Notices the totals and averages below a spreadsheet's rows, which are no samples.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "base/shape.h"
#include "data/text.h"

namespace gradloom::data {

class Totals {
 public:
  void add(size_t column, std::span<const double> numbers) {
    Column& own = columns_[column];
    for (const double number : numbers) {
      own.sum += own.last;
      own.largest = std::max(own.largest, std::abs(own.last));
      own.last = std::isnan(number) ? 0 : number;
    }
  }

  // The first cells of some rows, and the rows' numbers.
  void add_names(std::span<const std::string_view> cells, const Ints& rows) {
    static const Strings kWords = {"total",  "totals", "grand total", "sum",   "average", "mean",     "all",
                                   "gesamt", "summe",  "mittelwert",  "somme", "moyenne", "promedio", "totale"};
    for (size_t i = 0; i < cells.size(); ++i) {
      const std::string word = lowercase(trimmed(cells[i].substr(0, cells[i].find(':'))));
      if (std::ranges::count(kWords, word) > 0) first_rows_.try_emplace(word, rows[i]);
    }
  }

  void check_none_near(int64_t last_row) const {
    check(!are_in_last_row(), "row {}: found the totals of the rows above, expected a sample; remove the row",
          last_row);
    // A word that is also higher up is an ordinary value of its column.
    for (const auto& [word, row] : first_rows_) {
      check(row + kMostSummaries <= last_row || row <= kMostSummaries,
            "row {}: found '{}', as in a summary of the rows above, expected a sample; remove the row, or rename it",
            row, word);
    }
  }

 private:
  static constexpr int64_t kMostSummaries = 4;

  // Whether the last number of each column is the sum of the others, and of a size that rules out chance.
  bool are_in_last_row() const {
    const auto is_sum = [](const auto& entry) {
      const Column& column = entry.second;
      return std::abs(column.last - column.sum) <= 1e-4 * std::max(std::abs(column.sum), column.largest);
    };
    const auto stands_out = [](const auto& entry) { return std::abs(entry.second.last) > 3 * entry.second.largest; };
    return std::ranges::all_of(columns_, is_sum) && std::ranges::any_of(columns_, stands_out);
  }

  struct Column {
    double last = 0;
    double sum = 0;  // of those before the last
    double largest = 0;
  };

  std::map<size_t, Column> columns_;
  std::map<std::string, int64_t> first_rows_;  // of each word for a summary
};

}  // namespace gradloom::data
