#include <zip.h>

#include <array>
#include <deque>
#include <exception>

#include "base/os/atomic_file.h"
#include "base/tensor.h"
#include "data/npy.h"
#include "data/npz.h"

namespace gradloom::data {
namespace {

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
