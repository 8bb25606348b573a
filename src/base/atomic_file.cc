#include "base/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/error.h"

namespace gradloom {

namespace fs = std::filesystem;

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  check(!path_.empty(), "cannot write a file whose name is empty");
  // A link stays a link: the file that it points to is what gets replaced.
  std::error_code error;
  const fs::path destination = fs::weakly_canonical(path_, error);
  check(!error, "cannot write {}: {}", path_, error.message());
  const fs::file_status status = fs::status(destination, error);
  check(!fs::exists(status) || fs::is_regular_file(status), "cannot write {}: it is {}; name a file", path_,
        fs::is_directory(status) ? "a folder" : "not a regular file");
  if (fs::exists(status) && access(destination.c_str(), W_OK) != 0) fail_with_errno();

  static std::atomic<int> serial = 0;
  destination_ = destination;
  temporary_ = strf("{}.{}-{}.partial", destination_, getpid(), serial++);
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
}

void AtomicFile::fail_with_errno() const { fail("cannot write {}: {}", path_, std::generic_category().message(errno)); }

void check_writable(const std::string& path) { const AtomicFile probe(path); }

}  // namespace gradloom
