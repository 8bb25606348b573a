#pragma once

#include <array>

#include "gradloom/gradloom.h"

namespace gradloom::cli {

// Shows a run on standard error: one line that is redrawn on a terminal, and a plain line now and then elsewhere.
class ProgressBar {
 public:
  explicit ProgressBar(const TrainOptions& options);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(const Progress& progress);
  void show_validation(const Progress& progress, const Metrics& metrics);
  void show_summary(const TrainResult& result);

 private:
  struct Stretch {
    std::int64_t steps = 0;
    double seconds = 0;
    double samples = 0;
    double loss_sum = 0;
    double loss_samples = 0;  // a step that overflowed has no loss to count

    void add(const Progress& progress);
    double loss() const { return loss_sum / loss_samples; }
    std::string speed() const;
  };

  void draw(const Progress& progress);
  void end_line();

  const TrainOptions& options_;
  bool is_terminal_;
  bool is_line_open_ = false;
  Stretch run_;                       // since this process took the run up
  Stretch stretch_;                   // since the last line
  std::array<Progress, 100> recent_;  // a ring
  double first_loss_ = 0;
  std::int64_t skipped_ = 0;
};

}  // namespace gradloom::cli
