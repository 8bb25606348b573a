#include "reserve.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <utility>

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;

constexpr off_t kMarginBytes = 16 << 10;  // for metadata

int open_beside(const std::string& path) {
  std::error_code error;
  return open(fs::weakly_canonical(fs::absolute(path), error).parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC,
              0600);
}

}  // namespace

// A trained model is about as large as the files that it was read from.
Reserve::Reserve(const Model& model, const std::string& path) : descriptor_(open_beside(path)) {
  off_t bytes = kMarginBytes;
  for (const std::string& file : model.files()) {
    std::error_code error;
    if (const auto size = fs::file_size(file, error); !error) bytes += static_cast<off_t>(size);
  }
  if (fallocate(descriptor_, 0, 0, bytes) != 0) close(std::exchange(descriptor_, -1));
}

Reserve::~Reserve() { close(descriptor_); }

}  // namespace gradloom::cli
