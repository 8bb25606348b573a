// The part of a tokenizer that cuts a word into tokens.
#pragma once

#include "text/tokenizer/piece.h"
#include "text/tokenizer/vocabulary.h"

namespace gradloom::text::tokenizer {

// Adds a token for these bytes of a piece. The library lets tokens overlap, and in corners swaps them, so the span is
// held back from going backwards.
inline void add_token(Encoding& out, TokenId id, const Piece& piece, size_t begin, size_t end) {
  const Span origin = begin < end ? piece.origin(begin, end) : piece.gap(begin);
  const Interval last = out.spans.empty() ? Interval() : out.spans.back();
  out.ids.push_back(id);
  out.spans.push_back({std::max<int64_t>(origin.begin, last.begin), std::max<int64_t>(origin.end, last.end)});
}

// Adds the tokens of a word, which is never empty.
using WordModel = std::function<void(const Piece& word, Encoding& out)>;

// The vocabulary must outlive the model.
WordModel read_model(const Json& description, const Vocabulary& vocabulary);

WordModel read_bpe(const Json& description, const Vocabulary& vocabulary);
WordModel read_unigram(const Json& description, const Vocabulary& vocabulary);
WordModel read_word_piece(const Json& description, const Vocabulary& vocabulary);

}  // namespace gradloom::text::tokenizer
