#include <zip.h>

#include <cstdio>

#include "data/npy.h"
#include "data/npz.h"

namespace gradloom::data {
namespace {

[[noreturn]] void fail_to_read(zip_error_t* error) {
  fail("cannot be read as .npz ({}); {}", zip_error_strerror(error), kReplaceFile);
}

// The archive takes over the stream.
std::unique_ptr<zip_t, void (*)(zip_t*)> open_archive(std::FILE* stream) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> message_owner(&error, zip_error_fini);
  zip_source_t* source = zip_source_filep_create(stream, 0, ZIP_LENGTH_TO_END, &error);
  if (!source) fail_to_read(&error);
  if (zip_t* archive = zip_open_from_source(source, ZIP_RDONLY, &error)) return {archive, zip_discard};
  zip_source_free(source);
  fail_to_read(&error);
}

StoredArray read_member(zip_t* archive, const zip_stat_t& member, const ByteStream::Place& place) {
  const bool stored = member.comp_method == ZIP_CM_STORE;
  check((stored || member.comp_method == ZIP_CM_DEFLATE) && member.encryption_method == ZIP_EM_NONE,
        "found encryption or an unusual compression, expected stored or deflated data; save it with numpy.savez");
  zip_file_t* file = zip_fopen_index(archive, member.index, 0);
  if (!file) fail_to_read(zip_get_error(archive));
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> owner(file, zip_fclose);

  const auto read = [file](void* buffer, int64_t bytes) {
    const int64_t count = zip_fread(file, buffer, bytes);
    if (count < 0) fail_to_read(zip_file_get_error(file));
    return count;
  };
  ByteStream stream(read, stored ? std::optional(place) : std::nullopt);
  check(is_npy(stream), "found {}, expected a .npy array; save the data with numpy.savez", describe_foreign(stream));
  return read_npy(stream);
}

}  // namespace

bool is_npz(const ByteStream& stream) {
  // An archive starts with its first member or, if it has none, with its end record.
  return stream.signature() == "PK\3\4" || stream.signature() == "PK\5\6";
}

StoredArrays read_npz(const std::string& path, const OnSkip& on_skip) {
  const auto file = std::make_shared<const File>(path);
  std::FILE* stream = std::fopen(path.c_str(), "rbe");
  const auto archive = open_archive(stream);
  // libzip does not tell where a member lies, but it reads a stored one straight from the stream.
  const ByteStream::Place place = {file, [stream] { return ftello(stream); }};
  StoredArrays arrays;
  for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), index, ZIP_FL_ENC_RAW, &member) != 0) fail_to_read(zip_get_error(archive.get()));
    std::string name = member.name;
    if (name.ends_with('/')) continue;  // a folder
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    check(!arrays.contains(name), "found two arrays named '{}', expected one; save each under its own name", name);
    with_context(strf("array '{}'", name), [&] {
      try {
        arrays.emplace(name, read_member(archive.get(), member, place));
      } catch (const NotNumbers& error) {
        if (!on_skip) throw;
        on_skip(strf("{}: the array '{}' is left out: {}", path, name, error.what()));
      }
    });
  }
  return arrays;
}

}  // namespace gradloom::data
