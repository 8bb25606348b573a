#include "text/tokenizer/model.h"

namespace gradloom::text::tokenizer {
namespace {

// Older files do not name the type.
const char* evident_type(const Json& description) {
  if (description.contains("merges")) return "BPE";
  if (field(description, "vocab").is_array()) return "Unigram";
  return description.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

WordModel read_word_level(const Json& description, const Vocabulary& vocabulary) {
  return [&vocabulary, unknown = text_field(description, "unk_token")](const Piece& word, Encoding& out) {
    const std::optional<TokenId> id = vocabulary.id_of(word.text);
    add_token(out, id ? *id : vocabulary.id_for_unknown(unknown), word, 0, word.text.size());
  };
}

}  // namespace

WordModel read_model(const Json& description, const Vocabulary& vocabulary) {
  const std::string type = text_field(description, "type", evident_type(description));
  if (type == "BPE") return read_bpe(description, vocabulary);
  if (type == "Unigram") return read_unigram(description, vocabulary);
  if (type == "WordLevel") return read_word_level(description, vocabulary);
  if (type == "WordPiece") return read_word_piece(description, vocabulary);
  fail("the model '{:.60}' is not supported", type);
}

}  // namespace gradloom::text::tokenizer
