#include "base/os/file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/os/calls.h"
#include "base/tensor.h"

namespace gradloom {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

File::File(std::string path) : path_(std::move(path)) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  check(!error, "cannot be opened: {}; check the path", error.message());
  check(fs::is_regular_file(status), "found {}, expected a regular file",
        fs::is_directory(status) ? "a folder" : "a pipe or a device");
  descriptor_ = os::open_to_read(path_);
  if (descriptor_ < 0) fail("cannot be opened: {}; check the path", last_error());
  size_ = lseek(descriptor_, 0, SEEK_END);
}

// /tmp is often memory, which is what this file is meant to spare.
File::File() {
  const char* folder = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  path_ = folder && *folder != '\0' ? folder : "/var/tmp";
  descriptor_ = os::open_unnamed(path_);
  if (descriptor_ < 0)
    fail("cannot make a temporary file in {}: {}; set TMPDIR to another folder", path_, last_error());
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

void File::read(int64_t offset, int64_t bytes, void* destination) const {
  if (contents_ != nullptr) return void(std::memcpy(destination, contents_ + offset, bytes));
  for (int64_t done = 0; done < bytes;) {
    const int64_t count =
        os::read_some(descriptor_, static_cast<char*>(destination) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("{}: cannot be read: {}", path_, last_error());
    check(count > 0, "{}: it has become shorter since it was opened; leave it alone while it is in use", path_);
    done += count;
  }
}

std::shared_ptr<void> File::map(int64_t offset, int64_t bytes) const {
  const std::shared_ptr<void> memory =
      contents_ != nullptr ? allocate(bytes) : os::map_privately(descriptor_, offset, bytes);
  if (memory == nullptr) fail("{}: {} MiB cannot be mapped: {}", path_, bytes >> 20, last_error());
  if (contents_ != nullptr) read(offset, bytes, memory.get());
  return memory;
}

void File::append(const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const int64_t count = os::write_some(descriptor_, static_cast<const char*>(data) + done, bytes - done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0)
      fail("cannot write a temporary file in {}: {}; set TMPDIR to a folder with room", path_, last_error());
    done += count;
  }
  size_ += bytes;
}

std::string read_part(const File& file, int64_t offset, int64_t most) {
  std::string part(std::min(most, file.size() - offset), '\0');
  file.read(offset, std::ssize(part), part.data());
  return part;
}

}  // namespace gradloom
