#include "onnx/format/data_file.h"

#include "base/os/system.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

namespace gradloom::onnx {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHashDigits = 16;

class Hash {
 public:
  Hash() { XXH3_64bits_reset(&state_); }

  void add(const void* bytes, size_t count) { XXH3_64bits_update(&state_, bytes, count); }
  std::string hex() const { return strf("{:0{}x}", XXH3_64bits_digest(&state_), kHashDigits); }

 private:
  XXH3_state_t state_ = {};
};

bool is_free(const fs::path& path) {
  std::error_code error;
  return !fs::exists(fs::symlink_status(path, error));
}

// ONNX refuses data behind a link of either kind.
bool holds(const fs::path& path, const std::string& hash) {
  std::error_code error;
  if (!fs::is_regular_file(fs::symlink_status(path, error)) || fs::hard_link_count(path, error) != 1) return false;
  Hash found;
  std::ifstream file(path, std::ios::binary);
  for (std::string block(size_t{1} << 20U, '\0'); file.read(block.data(), std::ssize(block)).gcount() > 0;) {
    found.add(block.data(), file.gcount());
  }
  return found.hex() == hash;
}

// Whether this is what follows a model's name in that of its data.
bool is_data_suffix(const std::string& suffix) {
  std::string hash = ".";
  for (size_t i = 0; i < kHashDigits; ++i) hash += "[0-9a-f]";
  const auto matches = [&](const std::string& pattern) { return os::matches_glob(pattern, suffix); };
  return matches(".data") || matches(".[0-9].data") || matches(hash + ".data") || matches(hash + ".[0-9]*.data");
}

}  // namespace

// Readers look beside the path that they are given, which may be a link or the file that it points to.
DataFile::DataFile(const std::string& model_path)
    : model_name_(fs::path(model_path).filename()),
      folders_({destination_of(fs::absolute(model_path).parent_path() / ".")}) {
  const fs::path real = fs::path(destination_of(model_path)).parent_path();
  if (std::error_code error; !fs::equivalent(real, folders_[0], error)) folders_.push_back(real);
}

void DataFile::add(pb::TensorProto& proto, std::function<Tensor()> value) {
  parts_.push_back({&proto, std::move(value)});
}

void DataFile::emit(const std::function<void(const void*, size_t)>& sink) {
  static constexpr std::array<char, kPageBytes> kZeros = {};
  int64_t size = 0;
  for (Part& part : parts_) {
    const Tensor value = part.value();
    part.offset = round_up(size, kPageBytes);
    part.length = static_cast<int64_t>(value.bytes());
    sink(kZeros.data(), part.offset - size);
    sink(value.data(), value.bytes());
    size = part.offset + part.length;
  }
}

void DataFile::write() {
  if (parts_.empty()) return;
  Hash hash;
  emit([&](const void* bytes, size_t count) { hash.add(bytes, count); });
  const auto suits = [&](const fs::path& folder) {
    return is_free(folder / name_) || holds(folder / name_, hash.hex());
  };
  name_ = strf("{}.{}.data", model_name_, hash.hex());
  for (int n = 2; !std::ranges::all_of(folders_, suits); ++n) name_ = strf("{}.{}.{}.data", model_name_, hash.hex(), n);

  for (const fs::path folder : folders_) {
    remove_abandoned(folder / model_name_);
    if (!is_free(folder / name_)) continue;
    AtomicFile& file = files_.emplace_back(folder / name_);
    emit([&](const void* bytes, size_t count) { file.write(bytes, count); });
  }
  for (const Part& part : parts_) {
    drop_elements(*part.proto);
    part.proto->set_data_location(pb::TensorProto::EXTERNAL);
    store_metadata(
        {{"location", name_}, {"offset", std::to_string(part.offset)}, {"length", std::to_string(part.length)}},
        *part.proto->mutable_external_data());
  }
}

void DataFile::commit() {
  for (AtomicFile& file : files_) file.commit();
}

Names DataFile::older_files() const {
  Names older;
  for (const std::string& folder : folders_) {
    std::error_code error;
    for (const fs::path& path : fs::directory_iterator(folder, error)) {
      const std::string name = path.filename();
      if (name != name_ && name.starts_with(model_name_) && is_data_suffix(name.substr(model_name_.size()))) {
        older.push_back(path);
      }
    }
  }
  std::ranges::sort(older);
  return older;
}

}  // namespace gradloom::onnx
