#include "data/npz.h"

#include <zip.h>

#include <array>
#include <cstdio>
#include <deque>
#include <exception>

#include "base/os/atomic_file.h"
#include "base/tensor.h"
#include "data/npy.h"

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

// 1 January 1980, the first date that zip can hold. The clock would make each file differ.
constexpr zip_uint16_t kDosDate = 1 << 5 | 1;

// Presents an AtomicFile to libzip as an empty archive that can be written.
struct Destination {
  AtomicFile file;
  // Carries a failed write past libzip, which is C.
  std::exception_ptr failure;

  static zip_int64_t serve(void* state, void* data, zip_uint64_t bytes, zip_source_cmd_t command) noexcept {
    auto& self = *static_cast<Destination*>(state);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_TELL_WRITE: return self.file.seek(0, SEEK_CUR);
      case ZIP_SOURCE_SEEK_WRITE: {
        const auto* seek = static_cast<const zip_source_args_seek_t*>(data);
        return self.file.seek(seek->offset, seek->whence) < 0 ? -1 : 0;
      }
      case ZIP_SOURCE_WRITE:
        try {
          self.file.write(data, bytes);
          return static_cast<zip_int64_t>(bytes);
        } catch (...) {
          self.failure = std::current_exception();
          return -1;
        }
      case ZIP_SOURCE_ERROR: {
        const zip_error_t error = {.zip_err = ZIP_ER_WRITE};
        return zip_error_to_data(&error, data, bytes);
      }
      default: return 0;
    }
  }
};

// libzip reads both parts where they lie, when the archive is closed.
struct Member {
  std::string header;
  Tensor elements;
};

bool add_member(zip_t* archive, const std::string& name, Member& member) {
  const std::array<zip_buffer_fragment_t, 2> parts = {{
      {reinterpret_cast<zip_uint8_t*>(member.header.data()), member.header.size()},
      {member.elements.data<zip_uint8_t>(), member.elements.bytes()},
  }};
  zip_source_t* source = zip_source_buffer_fragment(archive, parts.data(), parts.size(), 0);
  const zip_int64_t index = zip_file_add(archive, (name + ".npy").c_str(), source, ZIP_FL_ENC_GUESS);
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kDosDate, 0) == 0;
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

void write_npz(const std::string& path, const Arrays& arrays) {
  Destination destination = {AtomicFile(path)};
  std::deque<Member> members;
  zip_source_t* source = zip_source_function_create(Destination::serve, &destination, nullptr);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(zip_open_from_source(source, ZIP_TRUNCATE, nullptr), zip_discard);
  check(archive != nullptr, "cannot write {}: out of memory", path);
  zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1);

  for (const auto& [name, array] : arrays) {
    check(name.find('\0') == std::string::npos, "cannot write {}: the name {:?} holds a NUL; rename it", path, name);
    const Tensor elements = array.dtype() == DType::kBF16 ? converted(array, DType::kF32) : array;
    members.push_back({npy_header(type_of(elements)), elements});
    if (!add_member(archive.get(), name, members.back())) {
      fail("cannot write array '{}' to {}: {}", name, path, zip_strerror(archive.get()));
    }
  }
  if (zip_close(archive.get()) != 0) {
    if (destination.failure) std::rethrow_exception(destination.failure);
    fail("cannot write {}: {}", path, zip_strerror(archive.get()));
  }
  std::ignore = archive.release();  // zip_close freed it
  destination.file.commit();
}

}  // namespace gradloom::data
