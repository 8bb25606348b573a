// A text file, split into rows of cells by Arrow's parser. Rows come one at a time, since titles, empty rows and slips
// give them different lengths.
#pragma once

#include <arrow/csv/options.h>
#include <arrow/io/interfaces.h>
#include <arrow/util/compression.h>

#include <optional>

#include "base/dtype.h"

namespace gradloom::data {

struct CsvRow {
  int64_t number = 0;  // as a spreadsheet shows it
  std::vector<std::string_view> cells;
  bool starts_quoted = false;
  // If a quoted cell has a line break: the row as the file spells it.
  std::string lines;
  int64_t bytes = 0;
  std::vector<char> storage;  // of the cells

  // The cells that hold more than spaces.
  size_t filled() const;
};

// A stray quote makes one cell of all the rows up to the next quote, and the parser lets that pass.
void check_quotes_close(const CsvRow& row);

class CsvRows {
 public:
  // Without `has_quotes`, a quote is a character like any other.
  CsvRows(const std::string& path, char separator, bool has_quotes);

  // Empty rows are skipped.
  std::optional<CsvRow> next();

 private:
  std::optional<CsvRow> parse_row();
  // The next so many bytes, or fewer at the end of the file.
  std::string_view peek(size_t bytes);

  arrow::csv::ParseOptions options_;
  std::unique_ptr<arrow::util::Codec> gzip_;
  std::shared_ptr<arrow::io::InputStream> stream_;
  std::string buffer_;
  size_t start_ = 0;
  size_t last_row_bytes_ = 0;
  int64_t rows_ = 0;
};

}  // namespace gradloom::data
