// The check that a job's outputs spare its inputs and each other, and can be written.

#include <algorithm>
#include <climits>
#include <filesystem>
#include <set>

#include "base/os/atomic_file.h"
#include "base/os/system.h"
#include "data/images/formats.h"
#include "gradloom/files.h"

namespace gradloom {
namespace {

namespace fs = std::filesystem;

// The rest is for what the names of external data and of temporary files add.
constexpr size_t kMaxNameBytes = NAME_MAX - 45;

using os::FileId;

bool is_folder(const fs::path& path) { return os::folder_id(path).has_value(); }

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

bool matches(const std::string& pattern, const fs::path& path) {
  if (!pattern.empty()) return os::matches_glob(pattern, path.filename());
  return (os::file_id(path) || path.has_extension()) && data::is_image(path);
}

// The outermost part of the path that does not exist yet, or else the path.
fs::path first_missing(fs::path path) {
  for (std::error_code error; !fs::exists(path.parent_path(), error) && path.has_relative_path();) {
    path = path.parent_path();
  }
  return path;
}

struct NewFolders {
  NewFolders() = default;
  NewFolders(const NewFolders&) = delete;
  NewFolders& operator=(const NewFolders&) = delete;
  ~NewFolders() {
    for (; !paths.empty(); paths.pop_back()) {
      try {
        // A run that began at the same moment may have taken the folder for its checkpoints.
        if (const std::shared_ptr<void> lock = os::lock_folder(paths.back())) fs::remove(paths.back());
      } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is not empty, or it is gone
      }
    }
  }

  std::vector<fs::path> paths;  // each after its parent
};

}  // namespace

class Files::Checker {
 public:
  explicit Checker(const std::vector<Entry>& entries) {
    for (const Entry& entry : entries) {
      if (entry.use == Use::kRead) {
        inputs_.push_back(entry);
      } else if (entry.use == Use::kFilled) {
        const fs::path place = destination_of(entry.path);
        folders_.push_back({entry, place.has_filename() ? place : place.parent_path(), {}});
      } else {
        files_.push_back({entry, destination_of(entry.path), os::file_id(entry.path)});
      }
    }
  }

  void run() const {
    for (const Entry& input : inputs_) is_folder(input.path) ? spare_folder(input) : spare_file(input.path);
    for (auto file = files_.begin(); file != files_.end(); ++file) {
      for (auto earlier = files_.begin(); earlier != file; ++earlier) keep_apart(*earlier, *file);
    }
    for (const Output& folder : folders_) check_folder(folder);
    for (const Output& file : files_) check_file(file);
  }

 private:
  struct Output : Entry {
    fs::path place;
    std::optional<FileId> id;  // if it is a file that exists

    std::string label() const { return descriptor_at(place) ? strf("{} ({})", path, option) : path; }
  };

  const Output* output_at(const fs::path& path) const {
    const std::optional<FileId> id = os::file_id(path);
    const auto found = std::ranges::find(files_, id, &Output::id);
    return id && found != files_.end() ? &*found : nullptr;
  }

  void spare_file(const std::string& input) const {
    if (const Output* output = output_at(input)) {
      fail("cannot write {}: it is the input {}; choose another name", output->label(), input);
    }
  }

  // A folder may hold millions of files, so it is walked only where an output could be one of them.
  void spare_folder(const Entry& input) const {
    const auto is_suspect = [&](const Output& file) { return file.id || matches(input.pattern, file.place); };
    std::set<FileId> seen;
    if (std::ranges::any_of(files_, is_suspect)) walk(input, input.path, seen);
    for (const Output& folder : folders_) {
      if (input.pattern.empty() && !is_folder(folder.place)) spare_classes(input, first_missing(folder.place), folder);
    }
  }

  void walk(const Entry& input, const fs::path& folder, std::set<FileId>& seen) const {
    const std::optional<FileId> id = os::folder_id(folder);
    if (!id || !seen.insert(*id).second) return;
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      if (entry.path().filename().string().starts_with('.')) continue;
      if (matches(input.pattern, entry.path())) spare_file(entry.path());
      if (input.pattern.empty() && entry.is_directory(error)) walk(input, entry.path(), seen);
    }
    for (const Output& file : files_) {
      gradloom::check(!matches(input.pattern, file.place) || os::folder_id(file.place.parent_path()) != id,
                      "cannot write {}: it would be read as part of the input {}; choose another name", file.label(),
                      input.path);
    }
  }

  static void spare_classes(const Entry& input, const fs::path& made, const Output& folder) {
    std::error_code error;
    if (made.filename().string().starts_with('.') || !fs::equivalent(made.parent_path(), input.path, error)) return;
    for (const fs::directory_entry& entry : fs::directory_iterator(input.path, error)) {
      gradloom::check(!entry.is_directory(error),
                      "cannot write {}: it would be read as a class of the input {}; choose a folder outside that",
                      folder.path, input.path);
    }
  }

  // Streams may share a pipe or a device, and inherited descriptors may share a file.
  static void keep_apart(const Output& first, const Output& second) {
    std::error_code error;
    if ((descriptor_at(first.place) && descriptor_at(second.place)) || fs::is_other(first.place, error)) return;
    require(first.place != second.place && (!first.id || first.id != second.id), "{} and {} name the same file, {}",
            first.option, second.option, descriptor_at(second.place) ? first.path : second.path);
  }

  void check_folder(const Output& folder) const {
    const auto refuse = [&](const Output& file) {
      throw UsageError(strf("{} is {}, a name that {} {} needs for itself; choose another", file.option, file.path,
                            folder.option, folder.path));
    };
    for (const Output& file : files_) {
      const bool is_member = file.place.parent_path() == folder.place && matches(folder.pattern, file.place);
      if (is_member || is_within(folder.place, file.place)) refuse(file);
    }
    std::error_code error;
    for (const fs::path& member : fs::directory_iterator(folder.place, error)) {
      const std::optional<FileId> id = matches(folder.pattern, member) ? os::file_id(member) : std::nullopt;
      if (!id) continue;
      if (const Output* file = output_at(member)) refuse(*file);
      for (const Entry& input : inputs_) {
        gradloom::check(os::file_id(input.path) != id,
                        "cannot write in {}: its {} is the input {}; choose another folder", folder.path,
                        member.filename().string(), input.path);
      }
    }

    const bool exists = fs::exists(fs::symlink_status(folder.place, error));
    const fs::path existing = exists ? folder.place : first_missing(folder.place).parent_path();
    gradloom::check(is_folder(existing), "cannot write in {}: {} is a file, expected a folder", folder.path,
                    existing.string());
    for (const fs::path& name : folder.place) check_length(folder, name, NAME_MAX);
    with_context(folder.path, [&] { check_writable(existing / ".gradloom"); });
  }

  void check_file(const Output& file) const {
    if (file.use == Use::kStreamed) {
      if (const std::optional<int> descriptor = descriptor_at(file.place)) return check_descriptor(file, *descriptor);
      if (std::error_code error; file.id || fs::is_other(file.place, error)) {
        const std::optional<std::string> cause = os::why_unwritable(file.place);
        return gradloom::check(!cause, "cannot write {}: {}", file.path, cause.value_or(""));
      }
    }
    check_length(file, fs::path(file.path).filename(), kMaxNameBytes);
    const fs::path parent = file.place.parent_path();
    const auto makes_parent = [&](const Output& folder) { return is_within(folder.place, parent); };
    if (is_folder(parent) || std::ranges::none_of(folders_, makes_parent)) check_writable(file.path);
  }

  static void check_descriptor(const Output& file, int descriptor) {
    gradloom::check(os::is_inherited_for_writing(descriptor), "cannot write {}: it is not open for writing", file.path);
  }

  static void check_length(const Output& output, const std::string& name, size_t most) {
    gradloom::check(name.size() <= most, "cannot write {}: its name is too long, with {} bytes; expected at most {}",
                    output.path, name.size(), most);
  }

  std::vector<Entry> inputs_;
  std::vector<Output> files_;
  std::vector<Output> folders_;
};

std::optional<int> descriptor_named(const std::string& path) { return descriptor_at(destination_of(path)); }

Files& Files::add(const Entry& entry) {
  const bool is_given = !entry.path.empty() || entry.use == Use::kWritten;
  if (is_given && std::ranges::find(entries_, entry) == entries_.end()) entries_.push_back(entry);
  return *this;
}

Files& Files::reads(const std::string& path, const std::string& pattern) {
  return add({Use::kRead, "", path, pattern});
}
Files& Files::writes(const std::string& option, const std::string& path) {
  return add({Use::kWritten, option, path, ""});
}
Files& Files::streams(const std::string& option, const std::string& path) {
  return add({Use::kStreamed, option, path, ""});
}
Files& Files::fills(const std::string& option, const std::string& folder, const std::string& pattern) {
  return add({Use::kFilled, option, folder, pattern});
}

Files& Files::reads(const Model& model) {
  for (const std::string& path : model.files()) reads(path);
  return *this;
}

Files& Files::reads(const Objective& objective) { return objective.loss_model ? reads(*objective.loss_model) : *this; }

Files& Files::uses(const RunOptions& options) { return fills("--dump", options.dump_folder, "[0-9][0-9][0-9]*-*.ir"); }

Files& Files::uses(const TrainOptions& options) {
  reads(options.objective);
  if (!options.trace_file.empty()) writes("--trace", options.trace_file);
  return uses(options.run).fills("--checkpoint", options.checkpoints.folder, Checkpoints::kNames);
}

void Files::check() const { Checker(entries_).run(); }

std::shared_ptr<void> Files::make_folders() const {
  auto made = std::make_shared<NewFolders>();
  for (const Entry& entry : entries_) {
    if (entry.use != Use::kFilled) continue;
    fs::path folder;
    for (const fs::path& name : fs::path(entry.path)) {
      std::error_code error;
      folder /= name;
      if (!is_folder(folder) && fs::create_directory(folder, error)) made->paths.push_back(folder);
      gradloom::check(!error, "cannot make the folder {}: {}", entry.path, error.message());
    }
  }
  return made;
}

}  // namespace gradloom
