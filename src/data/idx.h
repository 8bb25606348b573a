// IDX, the format of MNIST: two zero bytes, a type code, a rank, and then big-endian lengths and elements.
#pragma once

#include "data/byte_stream.h"

namespace gradloom::data {

bool is_idx(const ByteStream& stream);
StoredArray read_idx(ByteStream& stream);

}  // namespace gradloom::data
