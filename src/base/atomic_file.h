#pragma once

#include <cstddef>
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

}  // namespace gradloom
