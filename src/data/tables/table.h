#pragma once

#include "data/samples.h"
#include "data/tables/columns.h"

namespace gradloom::data {

struct Table {
  NamedSamples arrays;
  Strings classes;   // if the target is text
  Strings features;  // if they make up one input
  Strings targets;
  Habits habits;
};

// Reads and checks the whole file, some rows at a time.
Table read_table(const std::string& path, const TableRequest& request);

}  // namespace gradloom::data
