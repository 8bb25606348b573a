#include "progress_bar.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "system.h"

namespace gradloom::cli {
namespace {

constexpr double kSecondsBetweenRedraws = 0.2;
constexpr double kSecondsBetweenLines = 10;

std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(std::min(seconds, 1e12));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::int64_t epoch_of(std::int64_t step, const Progress& progress) { return (step - 1) / progress.steps_per_epoch + 1; }

// Progress is not worth failing a run for, so an error in writing it is ignored.
void show(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

void ProgressBar::Stretch::add(const Progress& progress) {
  const auto added = static_cast<double>(progress.samples);
  ++steps;
  seconds += progress.seconds;
  samples += added;
  if (!std::isfinite(progress.loss)) return;
  loss_sum += progress.loss * added;
  loss_samples += added;
}

std::string ProgressBar::Stretch::speed() const {
  return fmt::format("{:.{}f} samples/s", samples / seconds, samples < 10 * seconds ? 2 : 0);
}

ProgressBar::ProgressBar(const TrainOptions& options)
    : options_(options), is_terminal_(terminal_columns().has_value()) {}
ProgressBar::~ProgressBar() { end_line(); }

void ProgressBar::update(const Progress& progress) {
  recent_[run_.steps % recent_.size()] = progress;
  if (run_.steps == 0) first_loss_ = progress.loss;
  run_.add(progress);
  stretch_.add(progress);
  skipped_ += progress.skipped ? 1 : 0;
  const bool is_last = progress.step == progress.steps;
  if (run_.steps == 1 || is_last ||
      stretch_.seconds >= (is_terminal_ ? kSecondsBetweenRedraws : kSecondsBetweenLines)) {
    draw(progress);
  }
  if (is_last) end_line();
}

void ProgressBar::draw(const Progress& progress) {
  const double done = static_cast<double>(progress.step) / static_cast<double>(progress.steps);
  const double left =
      run_.seconds / static_cast<double>(run_.steps) * static_cast<double>(progress.steps - progress.step);
  const bool is_last = progress.step == progress.steps;
  std::string line =
      fmt::format("epoch {}/{}  step {}/{}  loss {:.4g}  {}  {} {}", epoch_of(progress.step, progress),
                  epoch_of(progress.steps, progress), progress.step, progress.steps, stretch_.loss(), stretch_.speed(),
                  clock_time(is_last ? run_.seconds : left), is_last ? "in all" : "left");
  stretch_ = {};
  if (!is_terminal_) return show(line + "\n");

  // A line that wrapped could not be redrawn. The bar's width depends on the terminal alone, so that it holds still.
  const std::int64_t columns = terminal_columns().value_or(80) - 1;
  const std::int64_t width = std::clamp<std::int64_t>(columns - 72, 0, 30);
  const std::int64_t filled = std::llround(done * static_cast<double>(width));
  if (width >= 5) line = fmt::format("[{:#<{}}{:.<{}}] {}", "", filled, "", width - filled, line);
  show("\r" + line.substr(0, columns) + "\x1b[K");
  is_line_open_ = true;
}

void ProgressBar::show_validation(const Progress& progress, const Metrics& metrics) {
  std::string line = options_.validation.every ? fmt::format("step {}", progress.step)
                                               : fmt::format("epoch {}", epoch_of(progress.step, progress));
  line += fmt::format("  validation loss {:.4g}", metrics.loss);
  if (metrics.accuracy) line += fmt::format("  accuracy {:.2f}%", 100 * *metrics.accuracy);
  if (metrics.mean_iou) line += fmt::format("  mean IoU {:.2f}%", 100 * *metrics.mean_iou);
  if (const std::optional<double> top = metrics.top_k_accuracy) {
    line += fmt::format("  top-{} {:.2f}%", options_.objective.top_k, 100 * *top);
  }
  if (metrics.perplexity) line += fmt::format("  perplexity {:.2f}", *metrics.perplexity);
  if (is_line_open_) show("\r\x1b[K");
  is_line_open_ = false;
  show(line + "\n");
}

void ProgressBar::show_summary(const TrainResult& result) {
  using enum TrainResult::Ending;
  end_line();
  const char* ending = result.ending == kFinished       ? "finished"
                       : result.ending == kStoppedEarly ? "stopped early"
                                                        : "interrupted";
  std::string text = fmt::format("{} after step {}", ending, result.steps);
  if (run_.steps > 0) {
    const std::int64_t count = std::clamp<std::int64_t>(run_.steps / 10, 1, std::ssize(recent_));
    Stretch last;
    for (std::int64_t i = run_.steps - count; i < run_.steps; ++i) last.add(recent_[i % recent_.size()]);
    text += fmt::format(", in {} at {}\n  training loss {:.4g} at step {}, {:.4g} at the end", clock_time(run_.seconds),
                        run_.speed(), first_loss_, result.steps - run_.steps + 1, last.loss());
  }
  if (skipped_ > 0) text += fmt::format("\n  {} of {} steps overflowed and were skipped", skipped_, run_.steps);
  if (result.best) {
    text += fmt::format("\n  lowest validation loss {:.4g} at step {}", result.best->loss, result.best->step);
    if (result.best->step != result.steps && result.ending != kInterrupted) {
      text += options_.validation.keep_best ? ", whose weights are written" : "; --keep-best would write those weights";
    }
  }
  show(text + "\n");
}

void ProgressBar::end_line() {
  if (is_line_open_) show("\n");
  is_line_open_ = false;
}

}  // namespace gradloom::cli
