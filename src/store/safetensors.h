// safetensors: the length of a JSON header, the header, and then each tensor's little-endian elements with no gaps.
#pragma once

#include <functional>

#include "store/stored_array.h"

namespace gradloom::data {

using Metadata = std::map<std::string, std::string>;

struct Safetensors {
  Arrays arrays;
  Metadata metadata;
};

struct OpenSafetensors {
  StoredArrays arrays;
  Metadata metadata;
};

// Large tensors are mapped, and writing to one leaves the file as it is.
Safetensors read_safetensors(const std::string& path);
// Whole or not at all, and with the same bytes for the same content. `before_commit` runs when all is written, but the
// file does not have its name yet.
void write_safetensors(const std::string& path, const Safetensors& content,
                       const std::function<void()>& before_commit = {});

// The format has no signature, so this goes by the name or else by how the header begins.
bool is_safetensors(const std::string& path);
// Its errors leave the path for the caller to name.
OpenSafetensors open_safetensors(const std::shared_ptr<const File>& file);
inline StoredArrays open_safetensors(const std::string& path) {
  return open_safetensors(std::make_shared<const File>(path)).arrays;
}

}  // namespace gradloom::data
