#include "disk_cache.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/os/atomic_file.h"

namespace gradloom::cuda {
namespace {

constexpr size_t kDigestBytes = 16;

std::string digest(std::string_view text) { return strf("{:016x}", std::hash<std::string_view>()(text)); }

// A file holds the value's digest, this, and the value. With the whole key there, equal digests of keys do no harm.
std::string key_heading(const std::string& key) { return strf("\n{}\n{}\n", key.size(), key); }

}  // namespace

DiskCache DiskCache::of_user() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache && *cache == '/') return DiskCache(strf("{}/gradloom/kernels", cache));
  return DiskCache(home && *home == '/' ? strf("{}/.cache/gradloom/kernels", home) : "");
}

std::optional<std::string> DiskCache::find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  std::ostringstream read;
  read << std::ifstream(path_of(key), std::ios::binary).rdbuf();
  const std::string_view contents = read.view();
  const std::string expected = key_heading(key);
  if (contents.size() < kDigestBytes || !contents.substr(kDigestBytes).starts_with(expected)) return std::nullopt;
  const std::string_view value = contents.substr(kDigestBytes + expected.size());
  if (!contents.starts_with(digest(value))) return std::nullopt;
  return std::string(value);
}

void DiskCache::store(const std::string& key, const std::string& value) const {
  if (folder_.empty()) return;
  const std::filesystem::path path = path_of(key);
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  try {
    AtomicFile file(path);
    file.write(digest(value) + key_heading(key) + value);
    file.commit();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the value is made again next time.
  }
}

// In one of 256 folders, because writing a file lists its neighbours.
std::string DiskCache::path_of(const std::string& key) const {
  const std::string name = digest(key);
  return strf("{}/{}/{}", folder_, name.substr(0, 2), name.substr(2));
}

}  // namespace gradloom::cuda
