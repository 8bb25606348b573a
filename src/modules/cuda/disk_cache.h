#pragma once

#include <optional>
#include <string>

namespace gradloom::cuda {

// Values that take long to make, kept between runs. Processes may share it. It never fails: an entry that is damaged or
// cannot be written is one that is not there.
class DiskCache {
 public:
  // With an empty name it keeps nothing.
  explicit DiskCache(std::string folder) : folder_(std::move(folder)) {}
  // gradloom/kernels, in XDG_CACHE_HOME or else in ~/.cache.
  static DiskCache of_user();

  std::optional<std::string> find(const std::string& key) const;
  void store(const std::string& key, const std::string& value) const;

 private:
  std::string path_of(const std::string& key) const;

  std::string folder_;
};

}  // namespace gradloom::cuda
