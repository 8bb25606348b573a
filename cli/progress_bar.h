#pragma once

#include "gradloom/gradloom.h"

namespace gradloom::cli {

// Shows a run on standard error: one line that is redrawn on a terminal, and a plain line now and then elsewhere.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(const Progress& progress);
  void show_validation(const Progress& progress, const Metrics& metrics);

 private:
  // The steps since the last line.
  struct Stretch {
    double seconds = 0;
    double samples = 0;
    double loss_sum = 0;
  };

  void draw(const Progress& progress);
  void end_line();

  bool is_terminal_;
  bool is_line_open_ = false;
  double elapsed_ = 0;
  Stretch stretch_;
};

}  // namespace gradloom::cli
