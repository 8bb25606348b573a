#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "base/os/calls.h"

namespace gradloom::os {

int open_to_read(const std::string& path) { return open(path.c_str(), O_RDONLY | O_CLOEXEC); }
int open_to_write(const std::string& path) {
  return open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
}

int open_unnamed(const std::string& folder) {
  std::string path = folder + "/gradloom-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(path.c_str());
  return descriptor;
}

int64_t read_some(int descriptor, void* destination, int64_t bytes, int64_t offset) {
  return pread(descriptor, destination, bytes, offset);
}

int64_t write_some(int descriptor, const void* data, int64_t bytes) { return write(descriptor, data, bytes); }

std::shared_ptr<void> map_privately(int descriptor, int64_t offset, int64_t bytes) {
  const int64_t lead = offset % sysconf(_SC_PAGESIZE);
  void* pages = mmap(nullptr, lead + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor, offset - lead);
  if (pages == MAP_FAILED) return nullptr;
  return {static_cast<char*>(pages) + lead, [=](void* /*first*/) { munmap(pages, lead + bytes); }};
}

int replace_with(const std::string& destination, const std::string& temporary, int& descriptor) {
  if (fsync(descriptor) != 0 || rename(temporary.c_str(), destination.c_str()) != 0) return -1;
  // So that the new name outlasts a power cut. Not every file system can do this, and the file is whole either way.
  if (const int folder = open_to_read(std::filesystem::path(destination).parent_path()); folder >= 0) {
    fsync(folder);
    close(folder);
  }
  return 0;
}

bool has_ended(int process) { return kill(process, 0) != 0 && errno == ESRCH; }

}  // namespace gradloom::os
