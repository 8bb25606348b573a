#include "store/sealed.h"

#include "store/checksum.h"

namespace gradloom::data {
namespace {

constexpr const char* kChecksumKey = "checksum";

// Every version must keep to this, or an older release would take a newer file for a damaged one.
template <class Content>
std::string checksum_of(const Content& content) {
  Checksum sum;
  for (const auto& [key, value] : content.metadata) sum.add(key).add(value);
  for (const auto& [name, array] : content.arrays) sum.add(name).add(array);
  return sum.hex();
}

template <class Source>
OpenSafetensors open_checked(const Source& source, const std::string& name, const FileKind& kind) {
  OpenSafetensors content;
  try {
    content = open_safetensors(std::make_shared<const File>(source));
    const auto stored = content.metadata.extract(kChecksumKey);
    check(stored && content.metadata.contains(kind.key), "it is not marked as a {} of gradloom's", kind.name);
    check(stored.mapped() == checksum_of(content), "its contents do not match its checksum");
  } catch (const Error& error) {
    throw DamagedFile(strf("{}: {}", name, error.what()));
  }
  const std::string version = content.metadata.extract(kind.key).mapped();
  check(version == kind.version, "{}: it is a {} of version {}, and this release reads version {}; upgrade gradloom",
        name, kind.name, version, kind.version);
  return content;
}

}  // namespace

void write_sealed(const std::string& path, const FileKind& kind, Safetensors content) {
  content.metadata[kind.key] = kind.version;
  content.metadata.emplace(kChecksumKey, checksum_of(content));
  write_safetensors(path, content);
}

OpenSafetensors open_sealed(const std::string& path, const FileKind& kind) { return open_checked(path, path, kind); }

OpenSafetensors open_sealed(std::span<const std::byte> contents, const FileKind& kind) {
  return open_checked(contents, strf("the {} in memory", kind.name), kind);
}

}  // namespace gradloom::data
