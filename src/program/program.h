#pragma once

#include <list>

#include "program/executable.h"

namespace gradloom {

// One kind of step, compiled for each shape of batch that it meets.
class Program {
 public:
  using Build = Executable::Build;

  Program(Workspace& workspace, Build build) : workspace_(workspace), build_(std::move(build)) {}

  // Compiles for such a batch, unless that is done.
  const std::shared_ptr<Executable>& prepare(const Batch& batch, bool is_phased = false);
  // For when what it is built from has changed.
  void forget() { variants_.clear(); }
  // Allocates nothing once prepared. The results are overwritten by the next run.
  const std::vector<Tensor>& run(const Batch& batch) { return prepare(batch)->run(batch); }
  // The same, but it does not wait for a device.
  const Executable& start(const Batch& batch);
  // Leaves the last run's results to whoever holds them.
  void renew_results() { variants_.front()->renew_results(); }

 private:
  Workspace& workspace_;
  Build build_;
  std::list<std::shared_ptr<Executable>> variants_;  // the last used first
};

}  // namespace gradloom
