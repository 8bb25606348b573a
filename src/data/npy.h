// NumPy's format for one array: a magic string, a version, a Python dictionary of the type and the shape, and then
// the elements.
#pragma once

#include "data/byte_stream.h"

namespace gradloom::data {

// The error for an intact array of strings, objects or the like.
class NotNumbers : public Error {
 public:
  using Error::Error;
};

bool is_npy(const ByteStream& stream);
StoredArray read_npy(ByteStream& stream);

// Everything that comes before the elements in the file of a tensor in memory. NumPy must have the element type.
std::string npy_header(const Type& type);

}  // namespace gradloom::data
