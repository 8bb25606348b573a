#include "onnx/evidence/record.h"

#include <nlohmann/json.hpp>

namespace gradloom::onnx {
namespace {

using Json = nlohmann::json;

constexpr const char* kRecordKey = "gradloom.record";
constexpr int64_t kRecordVersion = 1;

}  // namespace

Record::Record(const Model& model) {
  if (!model.metadata.contains(kRecordKey)) return;
  try {
    const Json json = Json::parse(model.metadata.at(kRecordKey));
    const int64_t version = json.at("version");
    check(version == kRecordVersion, "{}: its '{}' is of version {}, and this release reads {}; upgrade gradloom",
          model.label(), kRecordKey, version, kRecordVersion);
    for (const std::string& name : json.at("parameters").get<Names>()) parameters[name] = true;
    for (const std::string& name : json.value("frozen", Names())) parameters[name] = false;
    detached = json.value("detached", Names());
    padding_rows = json.value("padding_rows", padding_rows);
    for (const auto& [name, axis] : json.value("sample_axes", std::map<std::string, Json>())) {
      sample_axes[name] = axis.is_null() ? std::nullopt : std::optional(axis.get<int64_t>());
    }
  } catch (const Json::exception& error) {
    fail("{}: its metadata '{}' is damaged; export it again: {}", model.label(), kRecordKey, error.what());
  }
  const Names names = tensor_names(model.graph);
  const std::set<std::string> present(names.begin(), names.end());
  is_whole = std::ranges::all_of(parameters, [&](const auto& entry) { return present.contains(entry.first); });
}

}  // namespace gradloom::onnx
