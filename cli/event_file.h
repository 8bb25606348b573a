#pragma once

#include "log.h"

namespace gradloom::cli {

// A run's curves, as TensorBoard reads them. Each run has one file in the folder.
class EventFile {
 public:
  // The star stands for the time, so the names sort by age.
  static constexpr const char* kNames = "events.out.tfevents.*.gradloom";

  EventFile(const std::string& folder, RunRecord& record);

  // Takes over the newest file that is this run's, with its events up to this step.
  void resume(std::int64_t step);
  void add_step(const Progress& progress) { add(progress.step, "train", by_name(progress)); }
  void add_validation(const Progress& progress, const Metrics& metrics) { add(progress.step, "val", by_name(metrics)); }
  void finish() const;

 private:
  void add(std::int64_t step, const std::string& group, const Scalars& scalars);

  RunRecord& record_;
  std::string path_;
  std::optional<AppendOnlyFile> file_;
};

}  // namespace gradloom::cli
