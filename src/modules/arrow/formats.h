#pragma once

#include <arrow/memory_pool.h>
#include <arrow/result.h>

#include "data/tables/table_io.h"

namespace gradloom::data {

std::unique_ptr<TableReader> read_csv(const std::string& path, const CsvRequest& request);
std::unique_ptr<TableReader> read_parquet(const std::string& path);
std::unique_ptr<TableWriter> write_csv(int descriptor, char separator);
std::unique_ptr<TableWriter> write_parquet(int descriptor);

inline void require(const arrow::Status& status) {
  if (!status.ok()) fail("{:.400}{}", status.message(), status.detail() ? ": " + status.detail()->ToString() : "");
}

template <class T>
T require(arrow::Result<T> result) {
  require(result.status());
  return std::move(result).ValueUnsafe();
}

}  // namespace gradloom::data
