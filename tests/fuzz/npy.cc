// NumPy's arrays: alone, gzipped, or in an .npz archive.
#include "data/array_file.h"
#include "fuzzer.h"

using namespace gradloom;

int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  const std::string path = fuzz::as_file(bytes, size);
  fuzz::may_refuse([&] {
    if (!std::string_view(bytes, size).starts_with("PK")) return fuzz::touch(data::read_array(path));
    for (const auto& [name, array] : data::read_arrays(path, [](const std::string& /*skipped*/) {})) fuzz::touch(array);
  });
  return 0;
}
