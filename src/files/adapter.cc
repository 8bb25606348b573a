#include "files/adapter.h"

#include <filesystem>

#include "data/text.h"
#include "files/peft.h"
#include "gradloom/files.h"

namespace gradloom {
namespace {

namespace fs = std::filesystem;

// The folder of PEFT's that the path is, or whose tensors it names.
std::optional<fs::path> peft_folder_at(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return path;
  const bool is_member = path.filename() == kPeftTensors && fs::exists(path.parent_path() / kPeftConfig, error);
  return is_member ? std::optional(path.parent_path()) : std::nullopt;
}

}  // namespace

std::vector<std::string> adapted_modules(const Arrays& adapter) {
  std::vector<std::string> modules;
  for (const auto& [key, value] : adapter) {
    if (key.ends_with(kFactorA)) modules.push_back(key.substr(0, key.rfind(kFactorA)));
  }
  return modules;
}

std::optional<double> stored_alpha(const Arrays& adapter, const std::string& module) {
  const std::string key = adapter.contains(module + kOwnAlpha) ? module + kOwnAlpha : kAlpha;
  if (!adapter.contains(key)) return std::nullopt;
  const Tensor& stored = adapter.at(key);
  check(stored.size() == 1, "the adapter's '{}' is {}; expected one number", key, type_of(stored));
  return to_doubles(stored)[0];
}

std::optional<int64_t> stored_rank(const Arrays& adapter, const std::string& module) {
  const auto a = adapter.find(module + kFactorA);
  if (a == adapter.end() || a->second.size() == 0 || a->second.shape().empty()) return std::nullopt;
  return a->second.shape()[0];
}

bool is_one_file(const std::string& path) {
  const std::string extension = data::extension_of(path);
  return extension == ".safetensors" || extension == ".npz";
}

Arrays read_adapter(const std::string& path) {
  if (const std::optional<fs::path> folder = peft_folder_at(path)) return read_peft_folder(*folder);
  if (fs::path(path).filename() == kPeftPickle) refuse_pickle(path);
  Arrays adapter = read_arrays(path);
  check(!adapter.empty(), "{} holds no factors", path);
  return adapter;
}

Files& Files::reads_adapter(const std::string& path) {
  const std::optional<fs::path> folder = peft_folder_at(path);
  return folder ? reads(*folder / kPeftConfig).reads(*folder / kPeftTensors) : reads(path);
}

Files& Files::writes_adapter(const std::string& option, const std::string& path) {
  if (!path.empty() && !is_one_file(path)) {
    const fs::path folder = path;
    return fills(option, path, "adapter_*.partial")
        .writes(option, folder / kPeftConfig)
        .writes(option, folder / kPeftTensors);
  }
  gradloom::check(fs::path(path).filename() != kPeftTensors || !peft_folder_at(path),
                  "cannot write {}: it would be read with the {} of another run; name the folder, to replace both",
                  path, kPeftConfig);
  return writes(option, path);
}

}  // namespace gradloom
