#include "base/os/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "base/shape.h"

namespace gradloom::os {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;

std::optional<FileId> id_of(const std::string& path, mode_t kind) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || (status.st_mode & S_IFMT) != kind) return std::nullopt;
  return FileId(status.st_dev, status.st_ino);
}

}  // namespace

int available_cores() {
#ifdef __EMSCRIPTEN__
  return 1;  // threads would need a server's special headers
#else
  auto cores = static_cast<int64_t>(std::thread::hardware_concurrency());
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  // A container is often given a share of time instead of a set of cores.
  int64_t quota = 0, period = 0;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> limit(std::fopen("/sys/fs/cgroup/cpu.max", "re"), std::fclose);
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote these numbers.
  if (limit && std::fscanf(limit.get(), "%" SCNd64 " %" SCNd64, &quota, &period) == 2 && period > 0) {
    cores = std::min(cores, ceil_div(quota, period));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
#endif
}

int64_t second_level_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  // Some virtual machines report none, or one that several cores share.
  static const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  const int64_t reported = 0;
#endif
  return reported > 0 ? std::clamp<int64_t>(reported, 256 << 10, 2 << 20) : 512 << 10;
}

int first_core() {
  int core = 0;
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    while (CPU_ISSET(core, &allowed) == 0) ++core;
  }
  return core;
}

std::string host_name() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::shared_ptr<void> allocate(int64_t bytes, int64_t alignment) {
  void* memory = nullptr;
  if (!std::in_range<std::ptrdiff_t>(bytes)) return {};
  if (posix_memalign(&memory, bytes >= kHugePage ? kHugePage : alignment, std::max<int64_t>(bytes, 1)) != 0) return {};
  // Strided walks over large matrices miss the TLB on every row otherwise. It is advice, so failure is harmless.
  if (bytes >= kHugePage) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {memory, std::free};
}

void release_pages(void* first, size_t bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  if (std::align(page, page, first, bytes) != nullptr) madvise(first, bytes / page * page, MADV_DONTNEED);
}

// Linux refuses if it is older than 5.16, or if a thread's stack for signals is too small to save them on.
bool request_tile_registers() {
#ifdef __x86_64__
  constexpr int64_t kRequestPermission = 0x1023, kTileData = 18;  // which older headers lack
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

bool matches_glob(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::optional<FileId> file_id(const std::string& path) { return id_of(path, S_IFREG); }
std::optional<FileId> folder_id(const std::string& path) { return id_of(path, S_IFDIR); }

bool is_readable(const std::string& path) { return access(path.c_str(), R_OK) == 0; }

std::optional<std::string> why_unwritable(const std::string& path) {
  return access(path.c_str(), W_OK) == 0 ? std::nullopt : std::optional(std::generic_category().message(errno));
}

// One that closes on exec is this process's own.
bool is_inherited_for_writing(int descriptor) {
  return fcntl(descriptor, F_GETFD) == 0 && (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY;
}

// Some network file systems have no locks for folders, which is no reason to fail.
std::shared_ptr<void> lock_folder(const std::string& path) {
  DIR* opened = opendir(path.c_str());
  if (opened == nullptr) fail("{}", std::generic_category().message(errno));
  const std::shared_ptr<DIR> held(opened, closedir);
  return flock(dirfd(opened), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ? held : nullptr;
}

}  // namespace gradloom::os
