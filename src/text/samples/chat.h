// Chats as tokens, and which of those are the assistant's.
#pragma once

#include "text/jinja/template.h"
#include "text/samples/language.h"
#include "text/samples/sequences.h"

namespace gradloom::text {

// A template does not say where an answer begins and ends. The renderer shows which text each turn wrote, and a trial
// chat shows what the template puts around an answer.
class ChatFormat {
 public:
  using Json = nlohmann::ordered_json;

  // Fails if the language has no template. It must outlive this.
  explicit ChatFormat(const Language& language);

  // `chat` has "messages", and any other variables for the template. The assistant's turns count, from the message
  // `first` on, each up to and including the token that ends it.
  Sequence encode(const Json& chat, size_t first = 0) const;
  // The tokens after which the assistant speaks.
  TokenIds prompt(const Json& chat) const;
  // The token that ends the assistant's turn, if the template has one.
  std::optional<TokenId> end_of_turn() const { return end_of_turn_ ? end_of_turn_ : start_of_next_; }

 private:
  Rendering render(Json chat, bool prompts) const;
  Interval turn_in(const Rendering& whole, const Json& chat, size_t message) const;
  Interval answer_in(const Rendering& whole, const Json& chat, size_t message) const;
  Interval counted_tokens(const Encoding& encoding, Interval bytes) const;
  void try_answers();

  const Language& language_;
  std::map<std::string, Template> templates_;
  std::string header_;  // what a turn of the assistant's begins with, and a prompt would have given it
  std::optional<TokenId> end_of_turn_;
  std::optional<TokenId> start_of_next_;  // where a turn has no end of its own, as in GLM
};

}  // namespace gradloom::text
