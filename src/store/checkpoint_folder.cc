#include "store/checkpoint_folder.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/os/atomic_file.h"
#include "base/os/system.h"

namespace gradloom {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";

std::string path_for(const std::string& folder, int64_t step) {
  return (fs::path(folder) / strf("{}{:08}.safetensors", kPrefix, step)).string();
}

std::vector<fs::path> files_in(const std::string& folder) {
  std::error_code error;
  const fs::directory_iterator files(folder, error);
  check(!error, "cannot read the folder {}: {}", folder, error.message());
  return {begin(files), end(files)};
}

// The newest first.
Ints steps_in(const std::string& folder) {
  Ints steps;
  for (const fs::path& path : files_in(folder)) {
    const std::string name = path.filename().string();
    int64_t step = 0;
    if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (path == path_for(folder, step)) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

std::shared_ptr<void> lock(const std::string& folder) {
  auto held = with_context(strf("cannot use {} for checkpoints", folder), [&] { return os::lock_folder(folder); });
  check(held != nullptr, "another run is using {}; wait for it to end, or give --checkpoint another folder", folder);
  return held;
}

}  // namespace

bool read_newest_checkpoint(const std::string& folder, const Notify& notify,
                            const std::function<void(const std::string& path)>& read) {
  std::vector<std::string> faults;
  for (const int64_t step : steps_in(folder)) {
    try {
      read(path_for(folder, step));
      for (const std::string& fault : faults) {
        if (notify) notify(strf("warning: a checkpoint is damaged, so an older one is used: {}", fault));
      }
      return true;
    } catch (const data::DamagedFile& damage) {
      if (!contains(steps_in(folder), step))
        return read_newest_checkpoint(folder, notify, read);  // a running run has moved on
      faults.emplace_back(damage.what());
    }
  }
  check(faults.empty(),
        "every checkpoint in {} is damaged:\n  {}\nRestore one from a copy, or remove them to start afresh", folder,
        join(faults, "\n  "));
  return false;
}

CheckpointFolder::CheckpointFolder(const Checkpoints& options) : options_(options), lock_(lock(options.folder)) {
  check(options.resume || steps_in(options.folder).empty(),
        "{} holds the checkpoints of an earlier run; add --resume to go on with it, or choose another folder",
        options.folder);
  check_writable(path_for(options.folder, 0));
}

void CheckpointFolder::start_after(int64_t step) const {
  std::error_code error;
  for (const fs::path& path : files_in(options_.folder)) {
    const std::string name = path.filename().string();
    if (name.starts_with(kPrefix) && name.find(".safetensors.") != std::string::npos && name.ends_with(".partial"))
      fs::remove(path, error);
  }
  for (const int64_t later : steps_in(options_.folder)) {
    if (later <= step) break;
    const std::string path = path_for(options_.folder, later);
    fs::rename(path, path + ".damaged", error);
    check(!error, "cannot rename {}: {}", path, error.message());
  }
  remove_oldest();
}

void CheckpointFolder::add(int64_t step, const std::function<void(const std::string& path)>& write) const {
  write(path_for(options_.folder, step));
  remove_oldest();
}

void CheckpointFolder::remove_oldest() const {
  const Ints steps = steps_in(options_.folder);
  std::error_code ignored;  // one too many does no harm
  for (int64_t i = options_.keep; i < std::ssize(steps); ++i) fs::remove(path_for(options_.folder, steps[i]), ignored);
}

}  // namespace gradloom
