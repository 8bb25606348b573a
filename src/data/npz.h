// NumPy's format for named arrays: a zip archive with a member NAME.npy for each.
#pragma once

#include "data/array_file.h"
#include "data/byte_stream.h"

namespace gradloom::data {

bool is_npz(const ByteStream& stream);
StoredArrays read_npz(const std::string& path, const OnSkip& on_skip);
void write_npz(const std::string& path, const Arrays& arrays);

}  // namespace gradloom::data
