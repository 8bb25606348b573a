#include "data/tables/table_io.h"

#include "base/os/file.h"
#include "base/os/module.h"
#include "data/tables/json_records.h"

namespace gradloom::data {
namespace {

const TableModule& table_module() {
  static const void* const module = load_module("arrow", "gradloom_tables_3", "tables need the Arrow module",
                                                "install it and Arrow, or use .npz files");
  return *static_cast<const TableModule*>(module);
}

bool is_parquet(const std::string& path) { return extension_of(path) == ".parquet" || extension_of(path) == ".pq"; }

}  // namespace

bool is_table(const std::string& path) {
  const std::string extension = unzipped_extension_of(path);
  return extension == ".csv" || extension == ".tsv" || extension == ".txt" || is_parquet(path);
}

bool is_json(const std::string& path) {
  const std::string extension = unzipped_extension_of(path);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

std::unique_ptr<TableReader> open_table(const std::string& path, const CsvRequest& request) {
  check(File(path).size() > 0, "found an empty file, expected a table");
  if (is_json(path)) return read_json_records(path);
  return is_parquet(path) ? table_module().read_parquet(path) : table_module().read_csv(path, request);
}

std::unique_ptr<TableWriter> create_table(const std::string& path, int descriptor) {
  check(extension_of(path) != ".gz", "a compressed table is written as .parquet; leave out .gz");
  if (is_parquet(path)) return table_module().write_parquet(descriptor);
  return table_module().write_csv(descriptor, extension_of(path) == ".tsv" ? '\t' : ',');
}

}  // namespace gradloom::data
