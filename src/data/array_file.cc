#include "data/array_file.h"

#include "data/idx.h"
#include "data/npy.h"
#include "data/npz.h"
#include "data/text.h"
#include "store/safetensors.h"

namespace gradloom::data {

StoredArray open_array(const std::string& path) {
  return with_context(path, [&] {
    ByteStream file = open_file(path);
    if (is_npy(file)) return read_npy(file);
    const bool has_names = is_npz(file) || is_safetensors(path);
    if (!has_names && is_idx(file)) return read_idx(file);
    check(!has_names, "found an archive of named arrays, expected one array; give it without a name: --data FILE");
    fail("found {}, expected a .npy or IDX array; save the data with numpy.save", describe_foreign(file));
  });
}

StoredArrays open_arrays(const std::string& path, const OnSkip& on_skip) {
  return with_context(path, [&] {
    const ByteStream file = open_file(path);
    if (is_npz(file)) return read_npz(path, on_skip);
    if (!is_npy(file) && is_safetensors(path)) return open_safetensors(path);
    check(!is_npy(file) && !is_idx(file), "found one array, expected named arrays; give it a name: --data NAME=FILE");
    fail("found {}, expected an .npz, .safetensors, .csv or .parquet file; save the data as one of those",
         describe_foreign(file));
  });
}

Tensor read_array(const std::string& path) { return open_array(path).tensor(); }

Arrays read_arrays(const std::string& path, const OnSkip& on_skip) { return tensors_of(open_arrays(path, on_skip)); }

void write_arrays(const std::string& path, const Arrays& arrays) {
  extension_of(path) == ".safetensors" ? write_safetensors(path, {arrays}) : write_npz(path, arrays);
}

}  // namespace gradloom::data
