#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradloom::cli {

// A file that grows by whole records, each of which can be read as soon as it is added.
class Journal {
 public:
  // Keeps only the first `kept_bytes` of what the file holds.
  Journal(std::string path, std::int64_t kept_bytes);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  // Where it fails, as on a full disk, no part of the record stays.
  void add(std::string_view record);

 private:
  void drop_rest() const;
  [[noreturn]] void fail(int cause) const;

  std::string path_;
  std::int64_t bytes_;
  int descriptor_;
};

}  // namespace gradloom::cli
