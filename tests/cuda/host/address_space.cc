#include "cuda/host/address_space.h"

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>

namespace gradloom::test {
namespace {

struct Mapping {
  std::byte* storage;
  int64_t bytes;
};

struct Table {
  std::mutex mutex;
  std::map<const std::byte*, Mapping> by_address;
};

// It is never destroyed, since a static object may hold memory until the end.
Table& table() {
  static auto* const instance = new Table;
  return *instance;
}

// With a byte more, so that the address of the end belongs to nothing else.
std::byte* map_pages(int64_t bytes, int protection) {
  void* pages = mmap(nullptr, bytes + 1, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check(pages != MAP_FAILED, "the test device has no room for {} bytes", bytes);
  return static_cast<std::byte*>(pages);
}

}  // namespace

void* map_memory(int64_t bytes, Device::Memory memory) {
  std::byte* storage = map_pages(bytes, PROT_READ | PROT_WRITE);
  if (memory != Device::Memory::kPinned) std::memset(storage, 0xff, bytes);
  std::byte* address = memory == Device::Memory::kPrivate ? map_pages(bytes, PROT_NONE) : storage;
  const std::scoped_lock lock(table().mutex);
  table().by_address[address] = {storage, bytes};
  return address;
}

void unmap_memory(void* address) {
  const std::scoped_lock lock(table().mutex);
  const auto [storage, bytes] = table().by_address.extract(static_cast<std::byte*>(address)).mapped();
  munmap(storage, bytes + 1);
  if (address != storage) munmap(address, bytes + 1);
}

void* reach(const void* address, int64_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  const std::scoped_lock lock(table().mutex);
  const auto after = table().by_address.upper_bound(first);
  if (after == table().by_address.begin()) return nullptr;
  const auto& [start, mapping] = *std::prev(after);
  const int64_t offset = first - start;
  if (offset > mapping.bytes) return nullptr;
  check(offset + bytes <= mapping.bytes, "{} bytes at {} run past an allocation of {}", bytes, offset, mapping.bytes);
  return mapping.storage + offset;
}

}  // namespace gradloom::test
