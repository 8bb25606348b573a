#pragma once

#include <cstdio>

#include "gradloom/train.h"

namespace gradloom::loom {

// A line of JSON for each step, as `gradloom train --log` writes it. No failure to write is worth the weights, so one
// shows only at the end.
class StepLog {
 public:
  // Without a path it does nothing. Of an earlier log, it keeps the lines of the steps that are done.
  StepLog(std::string path, std::int64_t steps_done) : path_(std::move(path)), steps_done_(steps_done) {}

  void add(const Progress& progress);
  void finish() const;

 private:
  void open();

  std::string path_;
  std::int64_t steps_done_;
  std::shared_ptr<std::FILE> file_;
  std::string failure_;
};

}  // namespace gradloom::loom
