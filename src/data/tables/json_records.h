// A file of JSON objects as a table: one on each line, or all in one array.
#pragma once

#include "data/tables/table_io.h"

namespace gradloom::data {

// The first object's keys are the columns, and a row's number is the line on which its object begins.
std::unique_ptr<TableReader> read_json_records(const std::string& path);

}  // namespace gradloom::data
