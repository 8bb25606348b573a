#include "base/os/atomic_file.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <filesystem>
#include <system_error>

#include "base/os/calls.h"
#include "base/os/system.h"

namespace gradloom {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".partial";
constexpr int kMaxLinks = 40;  // as the system has it

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  // A link stays a link: the file that it points to is what gets replaced.
  destination_ = destination_of(path_);
  check(!descriptor_at(destination_), "cannot write {}: it is an open stream, which cannot be replaced; name a file",
        path_);
  std::error_code error;
  const fs::file_status status = fs::status(destination_, error);
  check(!fs::exists(status) || fs::is_regular_file(status), "cannot write {}: it is {}; name a file", path_,
        fs::is_directory(status) ? "a folder" : "not a regular file");
  if (const auto cause = fs::exists(status) ? os::why_unwritable(destination_) : std::nullopt)
    fail("cannot write {}: {}", path_, *cause);

  remove_abandoned(destination_);
  static std::atomic<int> serial = 0;
  temporary_ = strf("{}.{}-{}{}", destination_, getpid(), serial++, kSuffix);
  descriptor_ = os::open_to_write(temporary_);
  if (descriptor_ < 0) fail_with_errno();
  if (fs::exists(status)) fs::permissions(temporary_, status.permissions(), error);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  std::error_code is_committed;
  fs::remove(temporary_, is_committed);
}

void AtomicFile::write(const void* data, std::size_t bytes) {
  const auto* next = static_cast<const char*>(data);
  while (bytes > 0) {
    const int64_t written = os::write_some(descriptor_, next, static_cast<int64_t>(bytes));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_with_errno();
    next += written;
    bytes -= written;
  }
}

std::int64_t AtomicFile::seek(std::int64_t offset, int whence) const { return lseek(descriptor_, offset, whence); }

void AtomicFile::commit() {
  if (os::replace_with(destination_, temporary_, descriptor_) != 0) fail_with_errno();
}

void AtomicFile::fail_with_errno() const { fail("cannot write {}: {}", path_, std::generic_category().message(errno)); }

void check_writable(const std::string& path) { const AtomicFile probe(path); }

void remove_abandoned(const std::string& path) {
  const std::string prefix = fs::path(path).filename().string() + ".";
  std::error_code error;
  for (const fs::path& file : fs::directory_iterator(fs::path(path).parent_path(), error)) {
    if (!file.filename().string().starts_with(prefix) || file.extension() != kSuffix) continue;
    const std::string mark = file.stem().extension().string();  // ".PID-SERIAL"
    if (mark.empty()) continue;
    int writer = 0;
    const char* after = std::from_chars(mark.data() + 1, mark.data() + mark.size(), writer).ptr;
    if (*after == '-' && writer > 0 && os::has_ended(writer)) fs::remove(file, error);
  }
}

std::string destination_of(const std::string& path) {
  check(!path.empty(), "cannot write a file whose name is empty");
  std::error_code error;
  fs::path place = fs::absolute(path, error);
  for (int links = 0; links < kMaxLinks && !error; ++links) {
    const fs::path folder = fs::weakly_canonical(place.parent_path(), error);
    if (error) break;
    place = folder / place.filename();
    if (descriptor_at(place.string())) return place.string();
    if (std::error_code absent; !fs::is_symlink(place, absent)) break;
    place = folder / fs::read_symlink(place, error);
  }
  if (!error) place = fs::weakly_canonical(place, error);
  check(!error, "cannot write {}: {}", path, error.message());
  return place.string();
}

std::optional<int> descriptor_at(const std::string& destination) {
  const fs::path folder = fs::path(destination).parent_path();
  std::error_code error;
  const auto is_at = [&](const char* descriptors) { return folder == fs::canonical(descriptors, error); };
  if (folder.filename() != "fd" || (!is_at("/proc/self/fd") && !is_at("/proc/thread-self/fd"))) return std::nullopt;
  const std::string name = fs::path(destination).filename().string();
  int descriptor = 0;
  std::from_chars(name.data(), name.data() + name.size(), descriptor);
  return name == std::to_string(descriptor) ? std::optional(descriptor) : std::nullopt;
}

}  // namespace gradloom
