#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/dtype.h"

namespace gradloom {

// An open file that any thread may read at any offset.
class File {
 public:
  // Its errors leave the path for the caller to name. Those of `read` and `append` come later, and name it.
  explicit File(std::string path);
  // Bytes that are in memory already, and that outlive it.
  explicit File(std::span<const std::byte> contents) : size_(std::ssize(contents)), contents_(contents.data()) {}
  // An empty file without a name, in TMPDIR. It is gone when it is closed, however the process ends.
  File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int64_t size() const { return size_; }
  void read(int64_t offset, int64_t bytes, void* destination) const;
  // What is written to the mapping stays out of the file.
  std::shared_ptr<void> map(int64_t offset, int64_t bytes) const;
  void append(const void* data, int64_t bytes);

 private:
  std::string path_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  const std::byte* contents_ = nullptr;
};

// At most so many bytes from `offset` on.
std::string read_part(const File& file, int64_t offset, int64_t most);

}  // namespace gradloom
