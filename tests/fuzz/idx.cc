// IDX arrays, gzipped or not.
#include "data/idx.h"

#include "fuzzer.h"

using namespace gradloom;

int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  fuzz::may_refuse([&] {
    data::ByteStream stream = data::open_file(fuzz::as_file(bytes, size));
    if (data::is_idx(stream)) fuzz::touch(data::read_idx(stream).tensor());
  });
  return 0;
}
