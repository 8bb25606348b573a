#include "step_log.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/os/calls.h"
#include "base/os/file.h"

namespace gradloom::loom {

// Only once there is a step to tell of, so that a run that is refused leaves the file alone.
void StepLog::open() {
  std::error_code error;
  const std::string earlier =
      steps_done_ > 0 && std::filesystem::is_regular_file(path_, error) ? read_part(File(path_), 0, INT64_MAX) : "";
  size_t kept = 0;
  for (size_t end = 0; (end = earlier.find('\n', kept)) != std::string::npos; kept = end + 1) {
    const auto line = nlohmann::json::parse(earlier.substr(kept, end - kept), nullptr, false);
    if (!line.contains("step") || line["step"] > steps_done_) break;
  }
  const int descriptor = os::open_to_write(path_);
  std::FILE* opened = descriptor < 0 ? nullptr : fdopen(descriptor, "wb");
  if (opened == nullptr) return void(failure_ = std::generic_category().message(errno));
  file_ = {opened, std::fclose};
  std::fwrite(earlier.data(), 1, kept, opened);
}

void StepLog::add(const Progress& progress) {
  if (!path_.empty() && !file_ && failure_.empty()) open();
  if (!file_) return;
  nlohmann::json line = {
      {"step", progress.step}, {"loss", progress.loss}, {"lr", progress.learning_rate}, {"seconds", progress.seconds}};
  if (progress.loss_scale) line.update({{"loss_scale", *progress.loss_scale}, {"skipped", progress.skipped}});
  if (std::fputs((line.dump() + '\n').c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0)
    failure_ = std::generic_category().message(errno);
}

void StepLog::finish() const { check(failure_.empty(), "cannot write {}: {}", path_, failure_); }

}  // namespace gradloom::loom
