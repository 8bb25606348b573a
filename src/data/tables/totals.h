// Notices a spreadsheet's last row of totals, which is no sample.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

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

  // Whether the last number of each column is the sum of the others, and of a size that rules out chance.
  bool are_in_last_row() const {
    const auto is_sum = [](const auto& entry) {
      const Column& column = entry.second;
      return std::abs(column.last - column.sum) <= 1e-4 * std::max(std::abs(column.sum), column.largest);
    };
    const auto stands_out = [](const auto& entry) { return std::abs(entry.second.last) > 3 * entry.second.largest; };
    return std::ranges::all_of(columns_, is_sum) && std::ranges::any_of(columns_, stands_out);
  }

 private:
  struct Column {
    double last = 0;
    double sum = 0;  // of those before the last
    double largest = 0;
  };

  std::map<size_t, Column> columns_;
};

}  // namespace gradloom::data
