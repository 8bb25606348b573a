// What separates a text file's cells, and which row is its header.
#pragma once

#include "data/tables/table_io.h"

namespace gradloom::data {

struct CsvLayout {
  char separator = ',';
  int64_t first_row = 1;  // of data
  bool has_header = true;
  Strings columns;
};

// From the options and the file's first rows. It asks where those leave doubt.
CsvLayout find_layout(const std::string& path, const CsvRequest& request);

}  // namespace gradloom::data
