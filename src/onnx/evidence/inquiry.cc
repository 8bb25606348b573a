#include "onnx/evidence/inquiry.h"

#include <nlohmann/json.hpp>

namespace gradloom::onnx {
namespace {

using Json = nlohmann::json;

constexpr int64_t kAnswersVersion = 1;

}  // namespace

// Such as: {"version": 1, "answers": {"trains": {"anchors": 0}}}
Inquiry::Inquiry(const Model& model, Notify notify) : notify_(std::move(notify)) {
  if (!model.metadata.contains(kAnswersKey)) return;
  try {
    const Json json = Json::parse(model.metadata.at(kAnswersKey));
    const int64_t version = json.at("version");
    check(version == kAnswersVersion, "{}: its '{}' is of version {}, and this release reads {}; upgrade gradloom",
          model.label(), kAnswersKey, version, kAnswersVersion);
    for (const auto& [topic, answers] : json.at("answers").items()) {
      for (const auto& [tensor, answer] : answers.items()) answers_[{topic, tensor}] = answer;
    }
  } catch (const Json::exception& error) {
    fail("{}: its metadata '{}' is damaged; remove it, and answer again: {}", model.label(), kAnswersKey, error.what());
  }
}

void Inquiry::store_answers(Model& model) const {
  if (answers_.empty()) return;
  Json json = {{"version", kAnswersVersion}};
  for (const auto& [matter, answer] : answers_) json["answers"][matter.topic][matter.tensor] = answer;
  model.metadata[kAnswersKey] = json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void Inquiry::ask(Question question) {
  if (std::ranges::count(questions_, question.text, &Question::text) == 0) questions_.push_back(std::move(question));
}

void Inquiry::notify(const std::string& message) {
  if (notify_ && told_.insert(message).second) notify_(message);
}

std::string list_names(const Names& names, size_t shown) {
  if (names.size() <= shown + 1) shown = names.size();
  const std::string others = names.size() > shown ? strf(" and {} more", names.size() - shown) : "";
  return strf("'{}'{}", join(sublist(names, 0, static_cast<int64_t>(shown)), "', '"), others);
}

}  // namespace gradloom::onnx
