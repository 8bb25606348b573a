#include "base/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <filesystem>
#include <system_error>

#include "base/error.h"

namespace gradloom {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".partial";

// Removes the temporary files of processes that were killed while they wrote `destination`.
void remove_abandoned(const fs::path& destination) {
  const std::string prefix = destination.filename().string() + ".";
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(destination.parent_path(), error)) {
    const std::string name = path.filename();
    if (!name.starts_with(prefix) || !name.ends_with(kSuffix)) continue;
    pid_t writer = 0;
    const char* after = std::from_chars(name.data() + prefix.size(), name.data() + name.size(), writer).ptr;
    if (*after == '-' && writer > 0 && kill(writer, 0) != 0 && errno == ESRCH) fs::remove(path, error);
  }
}

// So that a new name outlasts a power cut. Not every file system can do this, and the file is whole either way.
void sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  check(!path_.empty(), "cannot write a file whose name is empty");
  // A link stays a link: the file that it points to is what gets replaced.
  std::error_code error;
  const fs::path destination = fs::weakly_canonical(fs::absolute(path_), error);
  check(!error, "cannot write {}: {}", path_, error.message());
  const fs::file_status status = fs::status(destination, error);
  check(!fs::exists(status) || fs::is_regular_file(status), "cannot write {}: it is {}; name a file", path_,
        fs::is_directory(status) ? "a folder" : "not a regular file");
  if (fs::exists(status) && access(destination.c_str(), W_OK) != 0) fail_with_errno();

  remove_abandoned(destination);
  static std::atomic<int> serial = 0;
  destination_ = destination;
  temporary_ = strf("{}.{}-{}{}", destination_, getpid(), serial++, kSuffix);
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_with_errno();
  if (fs::exists(status)) fs::permissions(temporary_, status.permissions(), error);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  unlink(temporary_.c_str());
}

void AtomicFile::write(const void* data, std::size_t bytes) {
  const auto* next = static_cast<const char*>(data);
  while (bytes > 0) {
    const ssize_t written = ::write(descriptor_, next, bytes);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_with_errno();
    next += written;
    bytes -= written;
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || rename(temporary_.c_str(), destination_.c_str()) != 0) fail_with_errno();
  sync_folder(fs::path(destination_).parent_path());
}

void AtomicFile::fail_with_errno() const { fail("cannot write {}: {}", path_, std::generic_category().message(errno)); }

void check_writable(const std::string& path) { const AtomicFile probe(path); }

}  // namespace gradloom
