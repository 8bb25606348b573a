#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gradloom {

// A file that appears whole or not at all. It is written under a temporary name beside its destination, which is
// untouched until commit(). Making one early is how a command finds out that its output cannot be written.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // For libraries that write by themselves.
  int descriptor() const { return descriptor_; }
  void write(const void* data, std::size_t bytes);
  void write(std::string_view text) { write(text.data(), text.size()); }
  // As lseek does it: the new position, or -1.
  std::int64_t seek(std::int64_t offset, int whence) const;
  void commit();

 private:
  [[noreturn]] void fail_with_errno() const;

  std::string path_;
  std::string destination_;
  std::string temporary_;
  int descriptor_ = -1;
};

// Fails as writing `path` would, and leaves nothing behind.
void check_writable(const std::string& path);
// Removes the temporary files of processes that were killed while they wrote this file, or one that is named after it.
void remove_abandoned(const std::string& path);

// The absolute path that writing to `path` reaches, through links to a file that does not exist yet too. A descriptor's
// name is followed no further. Fails with the path and the cause.
std::string destination_of(const std::string& path);
// The descriptor of this process that such a destination is the name of.
std::optional<int> descriptor_at(const std::string& destination);

}  // namespace gradloom
