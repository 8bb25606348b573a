// Options that the command line and the bindings give as words.
#include <charconv>

#include "base/error.h"
#include "gradloom/learning.h"
#include "gradloom/options.h"

namespace gradloom {

Precision parse_precision(const std::string& word) {
  if (word == "bf16") return Precision::kBf16;
  if (word == "fp16") return Precision::kFp16;
  require(word == "fp32", "there is no precision '{}'; choose one of fp32, bf16, fp16", word);
  return Precision::kFp32;
}

LayerMode parse_layer_mode(const std::string& word) {
  if (word == "train" || word == "on") return LayerMode::kTraining;
  if (word == "frozen" || word == "off") return LayerMode::kInference;
  if (word == "auto") return LayerMode::kAuto;
  require(word == "as-exported", "a layer cannot be '{}'; choose auto, as-exported, train or on, or frozen or off",
          word);
  return LayerMode::kAsExported;
}

bool parse_scores(const std::string& word) {
  require(word == "logits" || word == "probabilities", "scores cannot be '{}'; choose logits or probabilities", word);
  return word == "probabilities";
}

std::pair<std::string, std::string> parse_tie(const std::string& text) {
  const size_t comma = text.find(',');
  require(comma != std::string::npos && comma > 0 && comma + 1 < text.size(),
          "--tie is '{}'; expected two names, as A,B", text);
  return {text.substr(0, comma), text.substr(comma + 1)};
}

std::pair<std::string, std::optional<std::int64_t>> parse_sample_axis(const std::string& text) {
  const size_t equals = text.rfind('=');
  const std::string word = equals == std::string::npos ? "" : text.substr(equals + 1);
  std::uint8_t axis = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), axis);
  require(equals != 0 && (word == "none" || (error == std::errc() && end == word.data() + word.size())),
          "--sample-axis is '{}'; expected NAME=AXIS, counted from 0, or NAME=none", text);
  return {text.substr(0, equals), word == "none" ? std::nullopt : std::optional<std::int64_t>(axis)};
}

}  // namespace gradloom
