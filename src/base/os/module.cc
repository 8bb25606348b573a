#include "base/os/module.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/error.h"

namespace gradloom {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFolder = "gradloom";

fs::path own_folder() {
  Dl_info info = {};
  check(dladdr(static_cast<const void*>(&kFolder), &info) != 0, "the library cannot find its own folder");
  return fs::weakly_canonical(info.dli_fname).parent_path();
}

}  // namespace

const void* load_module(const std::string& name, const char* symbol, const std::string& need,
                        const std::string& remedy) {
  const fs::path path = own_folder() / kFolder / strf("gradloom-{}.so", name);
  check(fs::exists(path), "{}, and there is no {}; {}", need, path.string(), remedy);
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* address = handle ? dlsym(handle, symbol) : nullptr;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): each thread has its own message.
  if (!address) fail("{}, which cannot be loaded ({}); {}", need, dlerror(), remedy);
  return address;
}

}  // namespace gradloom
