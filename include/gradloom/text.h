/// Text in and out of a language model. docs/text.md has the rules.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gradloom/api.h"
#include "gradloom/dataset.h"
#include "gradloom/learning.h"
#include "gradloom/options.h"

namespace gradloom {

/// Writes a line of JSON for each sample of the file `data`, as training would see it, whole or not at all.
/// `options.text.tokenizer` must be set.
GRADLOOM_API void write_tokens(const std::string& path, const std::string& data, const DataOptions& options);

/// How the next token is chosen, and when to stop.
struct Sampling {
  std::int64_t max_tokens = 256;
  /// 0 takes the likeliest token each time. Otherwise the seed decides the draws.
  double temperature = 0;
  /// Only this many of the likeliest tokens are drawn from, and of those the fewest that have this much probability.
  std::optional<std::int64_t> top_k;
  std::optional<double> top_p;
};

struct GenerateOptions {
  RunOptions run;
  /// As in TextOptions.
  std::string tokenizer;
  /// Makes the prompt a user's turn in the tokenizer's chat template, after the system message if there is one.
  bool chat = false;
  std::optional<std::string> system;
  Sampling sampling;
  /// LoRA factors to apply, as `read_adapter` gives them.
  Arrays adapter;
};

/// The new tokens, without the one that ended them.
struct Generated {
  std::string text;
  std::vector<std::int64_t> ids;
};

/// Continues the prompt. `on_text` gets the text as it comes, in whole characters.
GRADLOOM_API Generated generate(const Model& model, const std::string& prompt, const GenerateOptions& options,
                                const std::function<void(const std::string&)>& on_text = {});

}  // namespace gradloom
