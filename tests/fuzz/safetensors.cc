// safetensors, which data sets and checkpoints are stored as.
#include "store/safetensors.h"

#include "fuzzer.h"

using namespace gradloom;

namespace {

void read(const std::string& bytes) {
  fuzz::may_refuse([&] {
    const data::Safetensors content = data::read_safetensors(fuzz::as_file(bytes.data(), bytes.size()));
    for (const auto& [name, array] : content.arrays) fuzz::touch(array);
  });
}

}  // namespace

// Most changes to the header change its length too, so the file is read again with that put right.
int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  std::string file(bytes, size);
  read(file);
  const size_t last = file.rfind('}');
  if (last == std::string::npos || last < sizeof(std::uint64_t)) return 0;
  const std::uint64_t length = last + 1 - sizeof length;
  read(file.replace(0, sizeof length, reinterpret_cast<const char*>(&length), sizeof length));
  return 0;
}
