#pragma once

#include "gradloom/train.h"
#include "journal.h"

namespace gradloom::cli {

// A run's curves, as TensorBoard reads them. Each run has one file in the folder.
class EventFile {
 public:
  // Fails if the folder cannot be written.
  explicit EventFile(const std::string& folder);

  // Takes over the folder's newest file, with its events up to this step.
  void resume(std::int64_t step);
  void add_step(const Progress& progress);
  void add_validation(const Progress& progress, const Metrics& metrics);

 private:
  void add(std::int64_t step, const std::string& group, const std::vector<std::pair<std::string, double>>& scalars);

  std::string path_;
  std::optional<Journal> journal_;
};

}  // namespace gradloom::cli
