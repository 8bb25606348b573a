#include "data/array_file.h"

#include "data/idx.h"
#include "data/npy.h"
#include "data/npz.h"

namespace gradloom::data {

Tensor read_array(const std::string& path) {
  return with_context(path, [&] {
    ByteStream file = open_file(path);
    if (is_npy(file)) return read_npy(file);
    if (is_idx(file)) return read_idx(file);
    check(!is_npz(file), "found an archive of named arrays, expected one array; give it without a name: --data FILE");
    fail("found {}, expected a .npy or IDX array; save the data with numpy.save", describe_foreign(file));
  });
}

Arrays read_arrays(const std::string& path, const OnSkip& on_skip) {
  return with_context(path, [&] {
    const ByteStream file = open_file(path);
    if (is_npz(file)) return read_npz(path, on_skip);
    check(!is_npy(file) && !is_idx(file), "found one array, expected named arrays; give it a name: --data NAME=FILE");
    fail("found {}, expected an .npz archive; save the data with numpy.savez", describe_foreign(file));
  });
}

void write_arrays(const std::string& path, const Arrays& arrays) { write_npz(path, arrays); }

}  // namespace gradloom::data
