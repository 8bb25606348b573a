#pragma once

#include <fstream>

#include "gradloom/gradloom.h"

namespace gradloom::cli {

// One JSON object a line, written as each step ends.
class Log {
 public:
  // Fails if the file cannot be written, or is one of the inputs. An old log stays until there is something to write.
  Log(std::string path, const std::vector<std::string>& inputs);

  void start();
  void add_step(const Progress& progress);
  void add_validation(const Progress& progress, const Metrics& metrics);

 private:
  void write(const std::string& line);

  std::string path_;
  std::ofstream file_;
};

std::string to_json(const Metrics& metrics);

}  // namespace gradloom::cli
