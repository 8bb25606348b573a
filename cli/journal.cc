#include "journal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>
#include <tuple>

#include "gradloom/error.h"
#include "gradloom/files.h"

namespace gradloom::cli {
namespace {

// To open a descriptor's name anew would lose its place in the file.
int open_for_adding(const std::string& path) {
  if (const std::optional<int> inherited = descriptor_named(path)) return fcntl(*inherited, F_DUPFD_CLOEXEC, 0);
  return open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
}

}  // namespace

bool is_stream(const std::string& path) {
  std::error_code error;
  return descriptor_named(path) || std::filesystem::is_other(path, error);
}

Journal::Journal(std::string path, std::int64_t kept_bytes)
    : path_(std::move(path)), bytes_(kept_bytes), is_stream_(is_stream(path_)), descriptor_(open_for_adding(path_)) {
  if (descriptor_ < 0) fail(errno);
  drop_rest();
}

Journal::~Journal() { close(descriptor_); }

void Journal::add(std::string_view record) {
  for (std::string_view rest = record; !rest.empty();) {
    const ssize_t written = write(descriptor_, rest.data(), rest.size());
    if (written < 0 && errno == EAGAIN) {  // an inherited pipe may be one that does not block
      pollfd room = {descriptor_, POLLOUT, 0};
      poll(&room, 1, -1);
      continue;
    }
    if (written < 0) {
      const int cause = errno;
      drop_rest();
      fail(cause);
    }
    rest.remove_prefix(written);
  }
  bytes_ += std::ssize(record);
}

void Journal::check_kept() const {
  struct stat status = {};
  if (is_stream_ || fstat(descriptor_, &status) != 0 || status.st_nlink > 0) return;
  throw Error("cannot write " + path_ + ": it was removed during the run");
}

void Journal::drop_rest() const {
  if (!is_stream_) std::ignore = ftruncate(descriptor_, bytes_);
}

void Journal::fail(int cause) const {
  throw Error("cannot write " + path_ + ": " + std::generic_category().message(cause));
}

}  // namespace gradloom::cli
