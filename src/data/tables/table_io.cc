#include "data/tables/table_io.h"

#include <dlfcn.h>

#include <filesystem>

#include "data/file.h"

namespace gradloom::data {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModuleName = "gradloom-arrow.so";

fs::path own_folder() {
  Dl_info info = {};
  check(dladdr(static_cast<const void*>(&kModuleName), &info) != 0, "the library cannot find its own folder");
  return fs::weakly_canonical(info.dli_fname).parent_path();
}

const TableModule& load_module() {
  const fs::path path = own_folder() / "gradloom" / kModuleName;
  check(fs::exists(path), "tables need the Arrow module, {}; build with GRADLOOM_ARROW on, or use .npz files",
        path.string());
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* symbol = handle ? dlsym(handle, "gradloom_tables_1") : nullptr;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): each thread has its own message.
  if (!symbol) fail("the Arrow module cannot be loaded ({}); install it and Arrow again", dlerror());
  return *static_cast<const TableModule*>(symbol);
}

const TableModule& table_module() {
  static const TableModule& module = load_module();
  return module;
}

bool is_parquet(const std::string& path) { return extension_of(path) == ".parquet" || extension_of(path) == ".pq"; }

}  // namespace

bool is_table(const std::string& path) {
  const std::string extension = extension_of(extension_of(path) == ".gz" ? path.substr(0, path.size() - 3) : path);
  return extension == ".csv" || extension == ".tsv" || extension == ".txt" || is_parquet(path);
}

std::unique_ptr<TableReader> open_table(const std::string& path) {
  check(File(path).size() > 0, "found an empty file, expected a table");
  return is_parquet(path) ? table_module().read_parquet(path) : table_module().read_csv(path);
}

std::unique_ptr<TableWriter> create_table(const std::string& path, int descriptor) {
  check(extension_of(path) != ".gz", "a compressed table is written as .parquet; leave out .gz");
  if (is_parquet(path)) return table_module().write_parquet(descriptor);
  return table_module().write_csv(descriptor, extension_of(path) == ".tsv" ? '\t' : ',');
}

}  // namespace gradloom::data
