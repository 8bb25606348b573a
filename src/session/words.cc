// Options that the command line and the bindings give as words.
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
  require(word == "as-exported", "a layer cannot be '{}'; choose as-exported, train or on, or frozen or off", word);
  return LayerMode::kAsExported;
}

}  // namespace gradloom
