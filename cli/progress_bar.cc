#include "progress_bar.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

namespace gradloom::cli {
namespace {

constexpr double kSecondsBetweenRedraws = 0.2;
constexpr double kSecondsBetweenLines = 10;

std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(std::min(seconds, 1e12));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::int64_t terminal_columns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::int64_t epoch_of(std::int64_t step, const Progress& progress) { return (step - 1) / progress.steps_per_epoch + 1; }

// Progress is not worth failing a run for, so an error in writing it is ignored.
void show(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

ProgressBar::ProgressBar() : is_terminal_(isatty(STDERR_FILENO) != 0) {}
ProgressBar::~ProgressBar() { end_line(); }

void ProgressBar::update(const Progress& progress) {
  const auto samples = static_cast<double>(progress.samples);
  elapsed_ += progress.seconds;
  stretch_ = {stretch_.seconds + progress.seconds, stretch_.samples + samples,
              stretch_.loss_sum + progress.loss * samples};
  const bool is_last = progress.step == progress.steps;
  if (progress.step == 1 || is_last ||
      stretch_.seconds >= (is_terminal_ ? kSecondsBetweenRedraws : kSecondsBetweenLines)) {
    draw(progress);
  }
  if (is_last) end_line();
}

void ProgressBar::draw(const Progress& progress) {
  const double done = static_cast<double>(progress.step) / static_cast<double>(progress.steps);
  const bool is_last = progress.step == progress.steps;
  std::string line = fmt::format(
      "epoch {}/{}  step {}/{}  loss {:.4g}  {:.{}f} samples/s  {} {}", epoch_of(progress.step, progress),
      epoch_of(progress.steps, progress), progress.step, progress.steps, stretch_.loss_sum / stretch_.samples,
      stretch_.samples / stretch_.seconds, stretch_.samples < 10 * stretch_.seconds ? 2 : 0,
      clock_time(is_last ? elapsed_ : elapsed_ / done - elapsed_), is_last ? "in all" : "left");
  stretch_ = {};
  if (!is_terminal_) return show(line + "\n");

  // A line that wrapped could not be redrawn. The bar's width depends on the terminal alone, so that it holds still.
  const std::int64_t columns = terminal_columns() - 1;
  const std::int64_t width = std::clamp<std::int64_t>(columns - 72, 0, 30);
  const std::int64_t filled = std::llround(done * static_cast<double>(width));
  if (width >= 5) line = fmt::format("[{:#<{}}{:.<{}}] {}", "", filled, "", width - filled, line);
  show("\r" + line.substr(0, columns) + "\x1b[K");
  is_line_open_ = true;
}

void ProgressBar::show_validation(const Progress& progress, const Metrics& metrics) {
  const std::string accuracy = metrics.accuracy ? fmt::format("  accuracy {:.2f}%", 100 * *metrics.accuracy) : "";
  if (is_line_open_) show("\r\x1b[K");
  is_line_open_ = false;
  show(fmt::format("epoch {}  validation loss {:.4g}{}\n", epoch_of(progress.step, progress), metrics.loss, accuracy));
}

void ProgressBar::end_line() {
  if (is_line_open_) show("\n");
  is_line_open_ = false;
}

}  // namespace gradloom::cli
