#include "base/os/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace gradloom {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

File::File(std::string path) : path_(std::move(path)) {
  struct stat status = {};
  if (stat(path_.c_str(), &status) != 0) fail("cannot be opened: {}; check the path", last_error());
  check(S_ISREG(status.st_mode), "found {}, expected a regular file",
        S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  size_ = status.st_size;
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) fail("cannot be opened: {}; check the path", last_error());
}

// /tmp is often memory, which is what this file is meant to spare.
File::File() {
  const char* folder = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  path_ = strf("{}/gradloom-XXXXXX", folder && *folder != '\0' ? folder : "/var/tmp");
  descriptor_ = mkostemp(path_.data(), O_CLOEXEC);
  if (descriptor_ < 0) fail("cannot make the temporary file {}: {}; set TMPDIR to another folder", path_, last_error());
  unlink(path_.c_str());
}

File::~File() { close(descriptor_); }

void File::read(int64_t offset, int64_t bytes, void* destination) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(destination) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("{}: cannot be read: {}", path_, last_error());
    check(count > 0, "{}: it has become shorter since it was opened; leave it alone while it is in use", path_);
    done += count;
  }
}

std::shared_ptr<void> File::map(int64_t offset, int64_t bytes) const {
  const int64_t lead = offset % sysconf(_SC_PAGESIZE);
  void* pages = mmap(nullptr, lead + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor_, offset - lead);
  if (pages == MAP_FAILED) fail("{}: {} MiB cannot be mapped: {}", path_, bytes >> 20, last_error());
  return {static_cast<char*>(pages) + lead, [=](void* /*first*/) { munmap(pages, lead + bytes); }};
}

void File::append(const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = write(descriptor_, static_cast<const char*>(data) + done, bytes - done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0)
      fail("cannot write the temporary file {}: {}; set TMPDIR to a folder with room", path_, last_error());
    done += count;
  }
  size_ += bytes;
}

}  // namespace gradloom
