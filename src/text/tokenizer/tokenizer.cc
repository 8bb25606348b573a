#include "text/tokenizer/tokenizer.h"

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace gradloom::text {

using namespace tokenizer;

struct Tokenizer::Parts {
  explicit Parts(const Json& file)
      : vocabulary(field(field(file, "model"), "vocab")),
        model(read_model(field(file, "model"), vocabulary)),
        normalizer(field(file, "normalizer")),
        added(field(file, "added_tokens"), vocabulary, normalizer),
        pre_tokenizer(field(file, "pre_tokenizer")),
        post_processor(field(file, "post_processor")),
        decoder(field(file, "decoder")) {}

  Vocabulary vocabulary;
  WordModel model;
  Normalizer normalizer;
  AddedTokens added;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  Decoder decoder;
};

Tokenizer::Tokenizer(std::string_view json) {
  try {
    const Json file = Json::parse(json);
    check(field(file, "model").is_object(), "it is not a tokenizer, as it has no 'model'");
    parts_ = std::make_shared<const Parts>(file);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // it begins with the name of the exception, in brackets
    fail("the tokenizer is damaged: {:.200}", mended(message.substr(message.find(' ') + 1)));
  }
}

Encoding Tokenizer::encode(std::string_view text) const {
  check(text.size() <= kLongestText, "a text of {} bytes is too long to encode at once", text.size());
  const size_t well_formed = well_formed_size(text);
  check(well_formed == text.size(), "the text is not UTF-8 at byte {}", well_formed);
  const Parts& parts = *parts_;
  Encoding out;
  Normalizer::Drafts drafts;
  parts.added.pick_out({text}, AddedTokens::Stage::kOriginal, out, [&](const Piece& original) {
    const Piece normalized = parts.normalizer.normalize(original, drafts);
    parts.added.pick_out(normalized, AddedTokens::Stage::kNormalized, out, [&](const Piece& rest) {
      parts.pre_tokenizer.for_each_word(rest, [&](const Piece& word) { parts.model(word, out); });
    });
  });
  return out;
}

Framed Tokenizer::frame(const TokenIds& first, const TokenIds* second) const {
  return parts_->post_processor.frame(first, second);
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skips_special) const {
  Decoder::Tokens tokens;
  for (const TokenId id : ids) {
    if (const AddedToken* added = parts_->added.find(id)) {
      if (!skips_special || !added->is_special) tokens.push_back(added->text);
    } else if (const std::string* token = parts_->vocabulary.token_of(id)) {
      tokens.push_back(*token);
    }
  }
  return parts_->decoder.decode(std::move(tokens));
}

std::optional<TokenId> Tokenizer::id_of(std::string_view token) const {
  const std::optional<TokenId> added = parts_->added.id_of(token);
  return added ? added : parts_->vocabulary.id_of(token);
}

bool Tokenizer::is_added(TokenId id) const { return parts_->added.find(id) != nullptr; }
bool Tokenizer::is_special(TokenId id) const { return is_added(id) && parts_->added.find(id)->is_special; }

}  // namespace gradloom::text
