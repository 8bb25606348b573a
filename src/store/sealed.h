// gradloom's own files. Each is a safetensors file whose metadata gives its kind, its version and a checksum.
#pragma once

#include "store/safetensors.h"

namespace gradloom::data {

struct FileKind {
  const char* name;  // for messages
  const char* key;   // of the version
  const char* version;
};

// docs/runs.md has its format.
constexpr FileKind kCheckpointFile = {"checkpoint", "gradloom_checkpoint", "1"};

// A file that is cut short, altered or of another kind, as against a whole one that cannot be used.
class DamagedFile : public Error {
 public:
  using Error::Error;
};

// Whole or not at all.
void write_sealed(const std::string& path, const FileKind& kind, Safetensors content);
// Without the version and the checksum. Bytes must outlive the result.
OpenSafetensors open_sealed(const std::string& path, const FileKind& kind);
OpenSafetensors open_sealed(std::span<const std::byte> contents, const FileKind& kind);

}  // namespace gradloom::data
