#include "text/samples/language.h"

#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/lists.h"
#include "data/byte_stream.h"
#include "store/checksum.h"

namespace gradloom::text {
namespace {

namespace fs = std::filesystem;
using Settings = nlohmann::json;

constexpr const char* kTokenizerName = "tokenizer.json";

std::string contents_of(const std::string& path) {
  return with_context(path, [&] {
    const File file(path);
    check(file.size() < 1 << 30, "found a file of {} bytes, which is too large for a tokenizer's", file.size());
    return read_part(file, 0, file.size());
  });
}

Tokenizer load_tokenizer(const std::string& path, std::string& checksum) {
  const std::string json = contents_of(path);
  checksum = data::Checksum().add(json).hex();
  return with_context(path, [&] { return Tokenizer(json); });
}

std::string file_in(const std::string& path) {
  std::error_code error;
  return fs::is_directory(path, error) ? (fs::path(path) / kTokenizerName).string() : path;
}

}  // namespace

Language::Language(const std::string& path)
    : path_(file_in(path)), files_{path_}, tokenizer_(load_tokenizer(path_, checksum_)) {
  try {
    read_settings();
  } catch (const Settings::exception& error) {
    fail("{}: {:.200}", files_.back(), error.what());
  }
}

std::string Language::read(const std::string& name) {
  const fs::path path = fs::path(path_).replace_filename(name);
  std::error_code error;
  return fs::exists(path, error) ? contents_of(files_.emplace_back(path)) : "";
}

// A later file overrides an earlier one, as in `transformers`.
void Language::read_settings() {
  const auto take = [&](const Settings& settings) {
    for (const auto& [key, value] : settings.items()) {
      if (key.ends_with("_token") && value.is_string()) special_tokens_[key] = value;
      if (key.ends_with("_token") && value.is_object()) special_tokens_[key] = value.at("content");
      if (key == "chat_template" && value.is_string()) templates_["default"] = value;
      if (key == "chat_template" && value.is_array()) {
        for (const Settings& named : value) templates_[named.at("name")] = named.at("template");
      }
      if (key == "eos_token_id") {
        for (const Settings& id : value) end_tokens_.push_back(id.get<TokenId>());
      }
      // A tokenizer with no limit stores 1e30.
      const bool is_limit = key == "model_max_length" || key == "max_position_embeddings" || key == "n_positions" ||
                            key == "max_seq_length";
      if (is_limit && value.is_number() && value > 1 && value < 1e9) {
        longest_ = std::min(longest_.value_or(INT64_MAX), value.get<int64_t>());
      }
      for (size_t i = 0; key == "id2label" && i < value.size() && value.value("0", "LABEL_0") != "LABEL_0"; ++i) {
        classes_.push_back(value.value(std::to_string(i), ""));
      }
      if (key.starts_with("pooling_mode") && value == true) poolings_.push_back(key);
      if (key == "pooling_mode" && value.is_string()) poolings_.push_back(value);
    }
  };
  for (const char* name :
       {"config.json", "generation_config.json", "sentence_bert_config.json", "1_Pooling/config.json",
        "special_tokens_map.json", "tokenizer_config.json", "chat_template.json"}) {
    if (const std::string json = read(name); !json.empty()) take(Settings::parse(json));
  }
  if (std::string source = read("chat_template.jinja"); !source.empty()) templates_["default"] = std::move(source);

  if (std::string source = read("additional_chat_templates/tool_use.jinja"); !source.empty())
    templates_["tool_use"] = std::move(source);
  if (std::ranges::any_of(templates_,
                          [](const auto& named) { return named.second.find("strftime_now") != std::string::npos; })) {
    today_ = std::chrono::floor<std::chrono::days>(std::chrono::system_clock::now()).time_since_epoch().count();
  }
  if (read("modules.json").find(".Dense") != std::string::npos)
    poolings_.emplace_back("the Dense layer in modules.json");

  if (special_tokens_.contains("eos_token")) {
    if (const auto id = tokenizer_.id_of(special_tokens_.at("eos_token"))) end_tokens_.insert(end_tokens_.begin(), *id);
  }
  if (!end_tokens_.empty()) return;
  // The files of RoBERTa and GPT-2 name none. One ends each text with it, and the other has no other special token.
  const std::optional<TokenId> of_gpt2 = tokenizer_.id_of("<|endoftext|>");
  if (const Framed frame = tokenizer_.frame({0}); !frame.ids.empty() && frame.texts.back() < 0) {
    end_tokens_ = {frame.ids.back()};
  } else if (of_gpt2 && tokenizer_.is_special(*of_gpt2) && special_tokens_.empty() && templates_.empty()) {
    end_tokens_ = {*of_gpt2};
  }
}

Encoding Language::begin(std::string_view text) const {
  Encoding encoding = tokenizer_.encode(text);
  const Framed frame = tokenizer_.frame({0});
  const TokenIds start = sublist(frame.ids, 0, std::ranges::find(frame.texts, 0) - frame.texts.begin());
  if (std::ranges::mismatch(start, encoding.ids).in1 == start.end()) return encoding;
  return {chain(start, encoding.ids), chain(std::vector<Interval>(start.size()), encoding.spans)};
}

TokenId Language::end_token() const {
  check(!end_tokens_.empty(),
        "{} has no end token; put the model's tokenizer_config.json, which names its eos_token, beside it", path_);
  return end_tokens_[0];
}

std::string Language::pooling() const {
  const std::string mode = join(poolings_, " and ");
  if (mode == "pooling_mode_cls_token" || mode == "cls") return "first";
  check(mode.empty() || mode == "pooling_mode_mean_tokens" || mode == "mean",
        "the 1_Pooling/config.json beside {} asks for {}, which is not supported; give --pooling mean or first", path_,
        mode);
  return "mean";
}

std::string tokenizer_beside(const std::string& model) {
  std::error_code error;
  const fs::path folder = fs::absolute(model, error).lexically_normal().parent_path();
  for (const fs::path& path : {folder / kTokenizerName, folder.parent_path() / kTokenizerName}) {
    if (!model.empty() && fs::exists(path, error)) return path;
  }
  return "";
}

}  // namespace gradloom::text
