#pragma once

#include "gradloom/model.h"

namespace gradloom::cli {

// Holds room on the disk for a model, so that a log or a checkpoint cannot take the last of it. The room is in a file
// with no name, which the system frees however the process ends. Where that cannot be had, the run goes without.
class Reserve {
 public:
  Reserve(const Model& model, const std::string& path);
  Reserve(const Reserve&) = delete;
  Reserve& operator=(const Reserve&) = delete;
  ~Reserve();

 private:
  int descriptor_;
};

}  // namespace gradloom::cli
