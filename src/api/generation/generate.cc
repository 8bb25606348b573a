// Continuing a prompt.

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "api/generation/decoder.h"
#include "base/random.h"
#include "files/model_access.h"
#include "gradloom/text.h"
#include "onnx/edit/dynamic_int8.h"
#include "onnx/evidence/restore.h"
#include "text/samples/chat.h"

namespace gradloom {
namespace {

void check_sampling(const GenerateOptions& options) {
  const Sampling& sampling = options.sampling;
  require(sampling.max_tokens >= 1 && sampling.max_tokens < INT32_MAX, "--max-tokens is {}; expected at least 1",
          sampling.max_tokens);
  require(sampling.temperature >= 0, "--temperature is {}; expected 0 or more", sampling.temperature);
  require(sampling.top_k.value_or(1) >= 1, "--top-k must be at least 1");
  require(sampling.top_p.value_or(1) > 0 && sampling.top_p.value_or(1) <= 1, "--top-p must be above 0 and at most 1");
  require(sampling.temperature > 0 || (!sampling.top_k && !sampling.top_p),
          "--top-k and --top-p need a --temperature above 0, since 0 always takes the likeliest token");
  require(options.chat || !options.system, "--system needs --chat");
}

// In the order of `transformers`: the temperature, then top-k, then top-p. `draw` is from 0 to 1.
text::TokenId choose_token(const std::vector<double>& logits, const Sampling& sampling, double draw) {
  check(std::ranges::all_of(logits, [](double logit) { return logit < INFINITY; }),
        "the model's logits are not finite");
  const auto best = std::ranges::max_element(logits);
  if (sampling.temperature == 0) return static_cast<text::TokenId>(best - logits.begin());
  Ints order = iota(0, std::ssize(logits));
  const int64_t kept = std::min(sampling.top_k.value_or(INT64_MAX), std::ssize(order));
  std::ranges::partial_sort(order, order.begin() + kept, {}, [&](int64_t id) { return std::pair(-logits[id], id); });
  std::vector<double> sums;
  for (double sum = 0; const int64_t id : std::span(order).first(kept)) {
    sums.push_back(sum += std::exp((logits[id] - *best) / sampling.temperature));
  }
  const auto last = std::ranges::lower_bound(sums, sums.back() * sampling.top_p.value_or(1));
  return static_cast<text::TokenId>(order[std::upper_bound(sums.begin(), last, draw * *last) - sums.begin()]);
}

onnx::Model runnable(const onnx::Model& file, const Arrays& adapter) {
  const Tuning tuning = {.lora = {.adapter = adapter}};
  onnx::Inquiry inquiry(file);
  onnx::Model model = adapter.empty() ? file : onnx::restore_parameters(file, tuning, inquiry);
  if (adapter.empty()) {
    onnx::restore_dropouts(model, inquiry);
  } else {
    Adaptation adaptation;
    adaptation.add_lora(model, tuning, 0);
    adaptation.apply(model);
  }
  onnx::multiply_in_floats(model, false);
  return model;
}

// The text of the new tokens, which is given out once no later token can change it.
class TextStream {
 public:
  // Some tokenizers drop the space before a first word, so the tokens are decoded after their `context`.
  TextStream(const text::Tokenizer& tokenizer, text::TokenIds context,
             const std::function<void(const std::string&)>& on_text)
      : tokenizer_(tokenizer),
        ids_(std::move(context)),
        given_(tokenizer.decode(ids_, true).size()),
        on_text_(on_text) {}

  void add(text::TokenId id) {
    ids_.push_back(id);
    const std::string whole = tokenizer_.decode(ids_, true);
    if (!whole.ends_with("\uFFFD")) give(whole);
  }

  std::string finish() {
    give(tokenizer_.decode(ids_, true));
    return text_;
  }

 private:
  void give(const std::string& whole) {
    if (whole.size() <= given_) return;
    const std::string more = data::valid_utf8(whole.substr(std::exchange(given_, whole.size())));
    text_ += more;
    if (on_text_) on_text_(more);
  }

  const text::Tokenizer& tokenizer_;
  text::TokenIds ids_;
  size_t given_;
  const std::function<void(const std::string&)>& on_text_;
  std::string text_;
};

}  // namespace

Generated generate(const Model& model, const std::string& prompt, const GenerateOptions& options,
                   const std::function<void(const std::string&)>& on_text) {
  check_sampling(options);
  const onnx::Model& file = ModelAccess::of(model);
  const text::Language language = language_for(file, options.tokenizer);
  text::TokenIds ends = language.end_tokens();
  text::TokenIds start;
  if (options.chat) {
    const text::ChatFormat format(language);
    text::ChatFormat::Json chat;
    if (options.system) chat["messages"].push_back({{"role", "system"}, {"content", *options.system}});
    chat["messages"].push_back({{"role", "user"}, {"content", prompt}});
    start = format.prompt(chat);
    if (const std::optional<text::TokenId> end = format.end_of_turn()) ends.push_back(*end);
  } else {
    start = with_context("the prompt", [&] { return language.begin(prompt).ids; });
  }
  require(!start.empty(), "the prompt has no tokens to continue");

  const int64_t longest = fixed_token_count(file.graph).value_or(language.longest().value_or(INT64_MAX));
  require(std::ssize(start) <= longest, "the prompt has {} tokens, and the model takes {}", start.size(), longest);
  const int64_t limit = std::min(std::ssize(start) + options.sampling.max_tokens, longest);
  Decoder decoder(runnable(file, options.adapter), std::ssize(start), limit, options.run);

  TextStream stream(language.tokenizer(), options.chat ? text::TokenIds() : start, on_text);
  Ints ids(start.begin(), start.end());
  Generated generated;
  while (std::ssize(generated.ids) < options.sampling.max_tokens) {
    if (std::ssize(ids) > limit) {
      if (options.run.notify) options.run.notify(strf("stopping, since the model takes no more than {} tokens", limit));
      break;
    }
    const std::vector<double> logits = decoder.next(ids);
    check(std::ranges::max(start) < std::ssize(logits),
          "{} gives {} scores for a token, which is fewer than the tokenizer has; expected a language model",
          file.label(), logits.size());
    const text::TokenId id =
        choose_token(logits, options.sampling, random_uniform(options.run.seed, generated.ids.size()));
    if (std::ranges::count(ends, id) > 0) break;
    ids.push_back(id);
    generated.ids.push_back(id);
    stream.add(id);
  }
  generated.text = stream.finish();
  return generated;
}

}  // namespace gradloom
