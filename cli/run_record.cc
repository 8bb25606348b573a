#include "run_record.h"

#include <absl/crc/crc32c.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "gradloom/error.h"
#include "gradloom/files.h"
#include "system.h"

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kRecordVersion = 1;
constexpr size_t kMaxMarkedBytes = 1024;

std::uint32_t checksum_of(std::string_view bytes) { return static_cast<std::uint32_t>(absl::ComputeCrc32c(bytes)); }

}  // namespace

std::string RunRecord::path_in(const std::string& folder) { return fs::path(folder) / "gradloom-run.json"; }

RunRecord::RunRecord(const Checkpoints& options, Failures& failures) : failures_(failures) {
  if (options.folder.empty()) return;
  path_ = path_in(options.folder);
  if (!options.resume) return;
  has_checkpoint_ = !files_matching(options.folder, Checkpoints::kNames).empty();
  std::error_code error;
  is_stored_ = fs::exists(path_, error);
  if (is_stored_) read();
}

// A damaged record is read as an empty one. The run then takes no file for its own, so it overwrites none.
void RunRecord::read() {
  try {
    const Json record = Json::parse(std::ifstream(path_));
    if (const int version = record.at("version"); version != kRecordVersion) {
      throw Error(fmt::format("{}: it is of version {}, and this release reads version {}; upgrade gradloom", path_,
                              version, kRecordVersion));
    }
    for (const Json& mark : record.at("beginnings")) marks_.emplace_back(mark.at("bytes"), mark.at("crc32c"));
  } catch (const Json::exception&) {
    marks_.clear();
  }
}

bool RunRecord::knows(const std::string& path) const {
  if (has_checkpoint_ && !is_stored_) return true;
  std::string head(kMaxMarkedBytes, '\0');
  head.resize(std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head)).gcount());
  return std::ranges::any_of(marks_, [&](const Mark& mark) {
    return mark.first <= head.size() && checksum_of(head.substr(0, mark.first)) == mark.second;
  });
}

void RunRecord::claim(std::string_view beginning) {
  beginning = beginning.substr(0, kMaxMarkedBytes);
  const Mark mark(beginning.size(), checksum_of(beginning));
  if (std::ranges::find(marks_, mark) != marks_.end()) return;
  marks_.push_back(mark);
  save();
}

void RunRecord::save() {
  if (path_.empty()) return;
  Json record = {{"version", kRecordVersion}, {"beginnings", Json::array()}};
  for (const auto& [bytes, checksum] : marks_) record["beginnings"].push_back({{"bytes", bytes}, {"crc32c", checksum}});
  if (!failures_.attempt([&] { write_file(path_, record.dump() + '\n'); })) path_.clear();
}

}  // namespace gradloom::cli
