#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradloom::cli {

// Whether it is a pipe, a device or an inherited descriptor, which is written as it is: never cut, and never read.
bool is_stream(const std::string& path);

// A file that grows by whole records, each of which can be read as soon as it is added.
class Journal {
 public:
  // Keeps only the first `kept_bytes` of what the file holds, unless it is a stream.
  Journal(std::string path, std::int64_t kept_bytes);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  bool is_empty_file() const { return !is_stream_ && bytes_ == 0; }
  // Where it fails, as on a full disk, no part of the record stays in a file.
  void add(std::string_view record);
  // Fails if the file has been removed, which writing does not show.
  void check_kept() const;

 private:
  void drop_rest() const;
  [[noreturn]] void fail(int cause) const;

  std::string path_;
  std::int64_t bytes_;
  bool is_stream_;
  int descriptor_;
};

}  // namespace gradloom::cli
