#include "store/safetensors.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/letters.h"
#include "base/os/atomic_file.h"

namespace gradloom::data {
namespace {

static_assert(std::endian::native == std::endian::little);

using Json = nlohmann::json;

constexpr int64_t kLengthBytes = sizeof(std::uint64_t);
// The format's own limit.
constexpr std::uint64_t kMaxJsonBytes = 100'000'000;
constexpr const char* kMetadataKey = "__metadata__";

struct Entry {
  std::string name;
  Type type;
  int64_t begin;
  int64_t end;
};

// The header is an object of objects of lists, and its own keys are distinct.
Json parse_header(const std::string& text) {
  std::vector<std::string> names;
  const Json header = Json::parse(text, [&](int depth, Json::parse_event_t event, const Json& value) {
    check(depth < 8, "the header is nested too deeply; {}", kReplaceFile);
    if (depth == 1 && event == Json::parse_event_t::key) names.push_back(value);
    return true;
  });
  check(header.is_object(), "the header is no JSON object; {}", kReplaceFile);
  std::ranges::sort(names);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
    fail("found two tensors named '{}', expected one; save each under its own name", *twice);
  }
  return header;
}

Ints counts_at(const Json& entry, const char* key) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<std::uint64_t>() <= INT64_MAX;
  };
  check(entry.contains(key) && entry[key].is_array() && std::ranges::all_of(entry[key], is_count),
        "its '{}' is no list of whole numbers; {}", key, kReplaceFile);
  return entry[key];
}

Entry parse_entry(const std::string& name, const Json& entry) {
  const Ints offsets = counts_at(entry, "data_offsets");
  check(offsets.size() == 2, "found {} offsets, expected 2; {}", offsets.size(), kReplaceFile);
  const std::string code = entry.value("dtype", "");
  const std::optional<DType> dtype = parse_dtype(lowercase(code));
  if (!dtype) fail("found the type {:?}, expected bools, integers or floats of 16 bits or more; convert it", code);
  const Type type = {*dtype, counts_at(entry, "shape")};
  check(offsets[1] - offsets[0] == type.bytes(), "found {} bytes, expected {} for {}; {}", offsets[1] - offsets[0],
        type.bytes(), type, kReplaceFile);
  return {name, type, offsets[0], offsets[1]};
}

}  // namespace

OpenSafetensors open_safetensors(const std::shared_ptr<const File>& file) {
  check(file->size() >= kLengthBytes, "found {} bytes, expected a safetensors header; {}", file->size(), kReplaceFile);
  std::uint64_t length = 0;
  file->read(0, kLengthBytes, &length);
  const std::uint64_t most = std::min<std::uint64_t>(kMaxJsonBytes, file->size() - kLengthBytes);
  check(length <= most, "found a safetensors header of {} bytes, expected at most {}; {}", length, most, kReplaceFile);
  const std::string text = read_part(*file, kLengthBytes, static_cast<int64_t>(length));

  std::vector<Entry> entries;
  Metadata metadata;
  try {
    const Json header = parse_header(text);
    for (const auto& [name, entry] : header.items()) {
      if (name != kMetadataKey) {
        with_context(strf("tensor '{}'", name), [&] { entries.push_back(parse_entry(name, entry)); });
      } else if (!entry.is_null()) {
        metadata = entry.get<Metadata>();
      }
    }
  } catch (const Json::exception& error) {
    fail("the safetensors header is invalid ({:.200}); {}", error.what(), kReplaceFile);
  }

  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  const int64_t start = kLengthBytes + std::ssize(text);
  const int64_t available = file->size() - start;
  int64_t covered = 0;
  StoredArrays arrays;
  for (const Entry& entry : entries) {
    check(entry.begin == covered && entry.end <= available,
          "tensor '{}': found the bytes from {} to {}, expected them to start at {} and end by {}; {}", entry.name,
          entry.begin, entry.end, covered, available, kReplaceFile);
    arrays.try_emplace(entry.name, entry.type, file, start + entry.begin);
    covered = entry.end;
  }
  check(covered == available, "found {} bytes of elements, expected {}; {}", available, covered, kReplaceFile);
  return {std::move(arrays), std::move(metadata)};
}

bool is_safetensors(const std::string& path) {
  if (lowercase(path).ends_with(".safetensors")) return true;
  if (!std::filesystem::is_regular_file(path)) return false;
  const std::string start = read_part(File(path), 0, kLengthBytes + 1);
  return std::ssize(start) > kLengthBytes && start.ends_with(std::string_view("\0\0\0\0{", 5));
}

Safetensors read_safetensors(const std::string& path) {
  return with_context(path, [&] {
    const auto [arrays, metadata] = open_safetensors(std::make_shared<const File>(path));
    return Safetensors{tensors_of(arrays), metadata};
  });
}

void write_safetensors(const std::string& path, const Safetensors& content,
                       const std::function<void()>& before_commit) {
  check(!content.arrays.contains(kMetadataKey), "cannot write {}: safetensors reserves the name {}", path,
        kMetadataKey);
  // With the widest elements first, every tensor is aligned.
  std::vector<std::pair<std::string, Tensor>> arrays(content.arrays.begin(), content.arrays.end());
  std::ranges::stable_sort(arrays, std::greater(), [](const auto& array) { return size_of(array.second.dtype()); });

  Json header = Json::object();
  if (!content.metadata.empty()) header[kMetadataKey] = content.metadata;
  std::uint64_t offset = 0;
  for (const auto& [name, array] : arrays) {
    header[name] = {{"dtype", uppercase(to_string(array.dtype()))},
                    {"shape", array.shape()},
                    {"data_offsets", {offset, offset + array.bytes()}}};
    offset += array.bytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception& error) {
    fail("cannot write {}: a name is not UTF-8 ({})", path, error.what());
  }
  text.resize(round_up(kLengthBytes + std::ssize(text), 64) - kLengthBytes, ' ');

  AtomicFile file(path);
  const std::uint64_t length = text.size();
  file.write(&length, sizeof length);
  file.write(text);
  for (const auto& [name, array] : arrays) file.write(array.data(), array.bytes());
  if (before_commit) before_commit();
  file.commit();
}

}  // namespace gradloom::data
