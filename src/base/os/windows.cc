// calls.h on Windows, and as much of system.h as the small runtime needs.
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>
#include <windows.h>

#include <algorithm>
#include <filesystem>

#include "base/os/calls.h"
#include "base/os/system.h"
#include "base/tensor.h"

namespace gradloom::os {
namespace {

using std::filesystem::path;  // which reads a narrow string as UTF-8

constexpr int64_t kMostAtOnce = 1 << 30;

int failure() {
  const DWORD error = GetLastError();
  errno = error == ERROR_ACCESS_DENIED || error == ERROR_SHARING_VIOLATION ? EACCES : EIO;
  return -1;
}

int open_file(const path& name, int flags) {
  return _wopen(name.c_str(), flags | _O_BINARY | _O_NOINHERIT, _S_IREAD | _S_IWRITE);
}

}  // namespace

int open_to_read(const std::string& name) { return open_file(name, _O_RDONLY); }
int open_to_write(const std::string& name) { return open_file(name, _O_WRONLY | _O_CREAT | _O_TRUNC); }

int open_unnamed(const std::string& folder) {
  std::wstring name(MAX_PATH, 0);
  if (GetTempFileNameW(path(folder).c_str(), L"gl", 0, name.data()) == 0) return failure();
  return open_file(name, _O_RDWR | _O_TEMPORARY);
}

int64_t read_some(int descriptor, void* destination, int64_t bytes, int64_t offset) {
  OVERLAPPED place = {};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  DWORD done = 0;
  const auto file = reinterpret_cast<HANDLE>(_get_osfhandle(descriptor));
  const bool has_read = ReadFile(file, destination, std::min(bytes, kMostAtOnce), &done, &place) != 0;
  return has_read || GetLastError() == ERROR_HANDLE_EOF ? int64_t{done} : failure();
}

int64_t write_some(int descriptor, const void* data, int64_t bytes) {
  return _write(descriptor, data, std::min(bytes, kMostAtOnce));
}

// A copy, since a file that is mapped cannot be replaced.
std::shared_ptr<void> map_privately(int descriptor, int64_t offset, int64_t bytes) {
  const std::shared_ptr<void> memory = allocate(bytes, kAlignment);
  for (int64_t done = 0, count = 0; memory != nullptr && done < bytes; done += count) {
    count = read_some(descriptor, static_cast<char*>(memory.get()) + done, bytes - done, offset + done);
    if (count <= 0) return nullptr;
  }
  return memory;
}

int replace_with(const std::string& destination, const std::string& temporary, int& descriptor) {
  if (_commit(descriptor) != 0 || _close(std::exchange(descriptor, -1)) != 0) return -1;
  const DWORD how = MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH;
  return MoveFileExW(path(temporary).c_str(), path(destination).c_str(), how) != 0 ? 0 : failure();
}

bool has_ended(int process) {
  const HANDLE handle = OpenProcess(SYNCHRONIZE, FALSE, process);
  if (handle == nullptr) return GetLastError() == ERROR_INVALID_PARAMETER;
  const std::shared_ptr<void> held(handle, CloseHandle);
  return WaitForSingleObject(handle, 0) == WAIT_OBJECT_0;
}

int available_cores() {
  DWORD_PTR own = 1, all = 1;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  return std::max(std::popcount(own), 1);
}

int64_t second_level_cache_bytes() { return 512 << 10; }

std::shared_ptr<void> allocate(int64_t bytes, int64_t alignment) {
  void* memory = _aligned_malloc(std::max<int64_t>(bytes, 1), alignment);
  return memory == nullptr ? nullptr : std::shared_ptr<void>(memory, _aligned_free);
}

bool request_tile_registers() { return false; }

std::optional<std::string> why_unwritable(const std::string& name) {
  constexpr int kWrite = 2;
  return _waccess(path(name).c_str(), kWrite) == 0 ? std::nullopt
                                                   : std::optional(std::generic_category().message(errno));
}

// A folder has no lock of its own, so this holds a file in it that nobody else can open.
std::shared_ptr<void> lock_folder(const std::string& name) {
  const HANDLE file = CreateFileW((path(name) / ".lock").c_str(), GENERIC_WRITE, 0, nullptr, OPEN_ALWAYS,
                                  FILE_FLAG_DELETE_ON_CLOSE, nullptr);
  if (file != INVALID_HANDLE_VALUE) return {file, CloseHandle};
  check(GetLastError() == ERROR_SHARING_VIOLATION, "it is no folder that can be written");
  return nullptr;
}

}  // namespace gradloom::os
#endif
