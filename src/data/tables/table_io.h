// CSV and Parquet files. Arrow reads and writes them, in a module that is loaded when a table is first opened.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <variant>

#include "base/question.h"
#include "base/shape.h"
#include "data/text.h"
#include "gradloom/dataset.h"

namespace gradloom::data {

// One column of some rows: text, or as many numbers for each row, with NaN for what is missing.
struct Cells {
  std::vector<std::string_view> texts;
  std::vector<double> numbers;
};

// What decides how a text file is split.
struct CsvRequest {
  TableOptions options;
  Strings names;  // of columns that the options or the model expect
  int64_t least_columns = 0;
  Ask ask;
};

class TableReader {
 public:
  virtual ~TableReader() = default;

  virtual const Strings& columns() const = 0;
  // If not, the columns are named by their numbers, from 1.
  virtual bool has_header() const = 0;
  // 0 if the file is not text.
  virtual char separator() const = 0;
  // Moves on to some more rows, and gives their numbers, as a spreadsheet shows them. There are none at the end.
  virtual Ints next() = 0;
  // Of those rows. Good until the next call.
  virtual Cells cells(size_t column) = 0;
  // Those rows as objects, which can hold what is nested.
  virtual std::vector<nlohmann::ordered_json> records() = 0;
};

struct OutputColumn {
  std::string name;
  std::variant<Strings, Tensor> values;  // a tensor has one axis of i64, f32 or f64
};

class TableWriter {
 public:
  virtual ~TableWriter() = default;

  // Each call has the same columns.
  virtual void write(const std::vector<OutputColumn>& columns) = 0;
  virtual void finish() = 0;
};

// What the module offers. Its errors leave the path for the caller to name.
struct TableModule {
  std::unique_ptr<TableReader> (*read_csv)(const std::string& path, const CsvRequest& request);
  std::unique_ptr<TableReader> (*read_parquet)(const std::string& path);
  std::unique_ptr<TableWriter> (*write_csv)(int descriptor, char separator);
  std::unique_ptr<TableWriter> (*write_parquet)(int descriptor);
};

// These go by the name: .csv, .tsv, .txt, any of them with .gz, .parquet or .pq.
bool is_table(const std::string& path);
// .jsonl, .ndjson or .json, or any of them with .gz. These are opened as tables too.
bool is_json(const std::string& path);
inline bool has_rows(const std::string& path) { return is_table(path) || is_json(path); }
std::unique_ptr<TableReader> open_table(const std::string& path, const CsvRequest& request);
// Writes the format that `path` names to a file that stays the caller's.
std::unique_ptr<TableWriter> create_table(const std::string& path, int descriptor);

}  // namespace gradloom::data

// The module's one symbol. Its number changes with anything above.
extern "C" [[gnu::visibility("default")]] const gradloom::data::TableModule gradloom_tables_3;
