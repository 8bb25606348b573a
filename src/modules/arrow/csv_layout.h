#pragma once

#include "base/dtype.h"
#include "data/text.h"

namespace gradloom::data {

struct CsvLayout {
  char separator = ',';
  int skipped_lines = 0;  // the header, and all above it
  bool has_header = true;
  Strings columns;
  int64_t row_bytes = 0;  // of the longest that was seen
};

// From the first whole lines of a file.
CsvLayout find_layout(std::string_view start);

}  // namespace gradloom::data
