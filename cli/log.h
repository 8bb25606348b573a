#pragma once

#include "gradloom/gradloom.h"
#include "run_record.h"
#include "system.h"

namespace gradloom::cli {

// One JSON object a line, written as each step ends.
class Log {
 public:
  // An old log stays until there is something to write.
  Log(std::string path, RunRecord& record);

  // Keeps the old log's lines up to this step.
  void resume(std::int64_t step);
  void add_step(const Progress& progress);
  void add_validation(const Progress& progress, const Metrics& metrics);
  // Makes the file, if no line has.
  void finish() { open().check_kept(); }

 private:
  AppendOnlyFile& open();
  void add(const std::string& line);

  RunRecord& record_;
  std::string path_;
  std::int64_t kept_bytes_ = 0;
  std::optional<AppendOnlyFile> file_;
};

using Scalars = std::vector<std::pair<std::string, double>>;

// The figures that were measured, under the names that every output gives them.
Scalars by_name(const Progress& progress);
Scalars by_name(const Metrics& metrics);
std::string to_json(const Metrics& metrics);

}  // namespace gradloom::cli
