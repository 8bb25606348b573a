#include "journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>
#include <tuple>

#include "gradloom/error.h"

namespace gradloom::cli {

Journal::Journal(std::string path, std::int64_t kept_bytes)
    : path_(std::move(path)),
      bytes_(kept_bytes),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail(errno);
  drop_rest();
}

Journal::~Journal() { close(descriptor_); }

void Journal::add(std::string_view record) {
  for (std::string_view rest = record; !rest.empty();) {
    const ssize_t written = write(descriptor_, rest.data(), rest.size());
    if (written < 0) {
      const int cause = errno;
      drop_rest();
      fail(cause);
    }
    rest.remove_prefix(written);
  }
  bytes_ += std::ssize(record);
}

// A pipe or a terminal cannot be cut, and need not be.
void Journal::drop_rest() const { std::ignore = ftruncate(descriptor_, bytes_); }

void Journal::fail(int cause) const {
  throw Error("cannot write " + path_ + ": " + std::generic_category().message(cause));
}

}  // namespace gradloom::cli
