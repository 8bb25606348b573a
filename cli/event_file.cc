#include "event_file.h"

#include <absl/crc/crc32c.h>
#include <fmt/format.h>
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <filesystem>
#include <fstream>

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;
using Message = google::protobuf::UnknownFieldSet;

// The field numbers of TensorBoard's messages Event, Summary and Summary.Value.
constexpr int kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5;
constexpr int kValue = 1;
constexpr int kTag = 1, kSimpleValue = 2;

constexpr std::uint64_t kMaxEventBytes = 1U << 16U;

double now() { return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(); }

std::string serialized(const Message& message) {
  std::string bytes;
  std::ignore = message.SerializeToString(&bytes);
  return bytes;
}

template <class T>
std::string bytes_of(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string with_checksum(const std::string& bytes) {
  return bytes + bytes_of(std::rotr(static_cast<std::uint32_t>(absl::ComputeCrc32c(bytes)), 15) + 0xa282ead8U);
}

// TFRecord's framing.
std::string record_of(const std::string& event) {
  return with_checksum(bytes_of<std::uint64_t>(event.size())) + with_checksum(event);
}

std::string event_record(std::int64_t step, int field, const std::string& contents) {
  Message event;
  event.AddFixed64(kWallTime, std::bit_cast<std::uint64_t>(now()));
  event.AddVarint(kStep, step);
  event.AddLengthDelimited(field, contents);
  return record_of(serialized(event));
}

std::string first_record() { return event_record(0, kFileVersion, "brain.Event:2"); }

// The length of the whole records that lead up to this step's last.
std::int64_t bytes_up_to(const fs::path& path, std::int64_t step) {
  std::ifstream file(path, std::ios::binary);
  std::int64_t kept = 0;
  for (std::uint64_t size = 0; file.read(reinterpret_cast<char*>(&size), sizeof size) && size < kMaxEventBytes;) {
    std::string rest(size + 2 * sizeof(std::uint32_t), '\0');
    if (!file.read(rest.data(), std::ssize(rest))) break;
    const std::string bytes = rest.substr(sizeof(std::uint32_t), size);
    Message event;
    if (record_of(bytes) != bytes_of(size) + rest || !event.ParseFromString(bytes) || event.field_count() < 2) break;
    if (std::cmp_greater(event.field(1).varint(), step)) break;
    kept += static_cast<std::int64_t>(sizeof size + rest.size());
  }
  return kept;
}

}  // namespace

EventFile::EventFile(const std::string& folder, RunRecord& record)
    : record_(record), path_(fs::path(folder) / fmt::format("events.out.tfevents.{:017.6f}.gradloom", now())) {}

void EventFile::resume(std::int64_t step) {
  const std::vector<std::string> paths = files_matching(fs::path(path_).parent_path(), kNames);
  const auto own = std::ranges::find_if(paths, [&](const std::string& path) { return record_.knows(path); });
  const std::int64_t kept = own != paths.end() ? bytes_up_to(*own, step) : 0;
  if (kept == 0) return;
  std::string beginning = first_record();  // for its length
  std::ifstream(*own, std::ios::binary).read(beginning.data(), std::ssize(beginning));
  record_.claim(beginning);
  // A TensorBoard that is running has read past the cut. Under a new name, it reads the file afresh.
  fs::resize_file(*own, kept);
  fs::rename(*own, path_);
  file_.emplace(path_, kept);
}

void EventFile::finish() const {
  if (file_) file_->check_kept();
}

void EventFile::add(std::int64_t step, const std::string& group, const Scalars& scalars) {
  if (!file_) {
    const std::string beginning = first_record();
    record_.claim(beginning);
    file_.emplace(path_, 0).add(beginning);
  }
  Message summary;
  for (const auto& [name, number] : scalars) {
    Message value;
    value.AddLengthDelimited(kTag, fmt::format("{}/{}", group, name));
    value.AddFixed32(kSimpleValue, std::bit_cast<std::uint32_t>(static_cast<float>(number)));
    summary.AddLengthDelimited(kValue, serialized(value));
  }
  file_->add(event_record(step, kSummary, serialized(summary)));
}

}  // namespace gradloom::cli
