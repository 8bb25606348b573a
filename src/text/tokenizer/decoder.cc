#include "text/tokenizer/decoder.h"

#include <charconv>

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace gradloom::text::tokenizer {
namespace {

using Tokens = Decoder::Tokens;

// Returns the new size.
size_t replace_in(std::string& token, const Pattern& pattern, std::string_view replacement, size_t limit) {
  std::string result;
  for_each_part(token, pattern, [&](size_t begin, size_t end, bool is_match) {
    result += is_match ? replacement : std::string_view(token).substr(begin, end - begin);
    check_growth(result.size(), limit);
  });
  token = std::move(result);
  return token.size();
}

void fuse(Tokens& tokens, size_t /*limit*/) { tokens = {join(tokens, "")}; }

void decode_byte_level(Tokens& tokens, size_t /*limit*/) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += spelt_bytes(token);
  tokens = {mended(bytes)};
}

std::optional<char> byte_named_by(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  std::uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return byte;
}

// One wrong byte spoils the whole run that it is in.
void decode_byte_fallback(Tokens& tokens, size_t /*limit*/) {
  Tokens decoded;
  std::string run;
  const auto end_run = [&] {
    if (!is_utf8(run)) {
      decoded.insert(decoded.end(), run.size(), std::string(kReplacementCharacter));
    } else if (!run.empty()) {
      decoded.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = byte_named_by(token)) {
      run += *byte;
    } else {
      end_run();
      decoded.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(decoded);
}

Decoder::Step replace_decoder(const Json& step) {
  return [pattern = read_pattern(step), content = text_field(step, "content")](Tokens& tokens, size_t limit) {
    for (std::string& token : tokens) limit -= replace_in(token, pattern, content, limit);
  };
}

Decoder::Step metaspace_decoder(const Metaspace& metaspace) {
  const char* in_first = metaspace.prepends == Metaspace::Prepends::kNever ? " " : "";
  return [in_first, mark = literal_pattern(metaspace.replacement)](Tokens& tokens, size_t limit) {
    for (size_t i = 0; i < tokens.size(); ++i) replace_in(tokens[i], mark, i == 0 ? in_first : " ", limit);
  };
}

Decoder::Step bpe_decoder(const Json& step) {
  return [suffix = literal_pattern(text_field(step, "suffix"))](Tokens& tokens, size_t limit) {
    for (std::string& token : tokens) limit -= replace_in(token, suffix, &token == &tokens.back() ? "" : " ", limit);
  };
}

Decoder::Step word_piece_decoder(const Json& step) {
  static constexpr std::pair<const char*, const char*> kTidyings[] = {
      {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
      {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  std::vector<std::pair<Pattern, const char*>> tidyings;
  if (flag_field(step, "cleanup", true)) {
    for (const auto& [untidy, tidy] : kTidyings) tidyings.emplace_back(literal_pattern(untidy), tidy);
  }
  return [tidyings, prefix = text_field(step, "prefix")](Tokens& tokens, size_t limit) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      std::string& token = tokens[i];
      const bool continues = token.starts_with(prefix);
      if (i > 0) token.replace(0, continues ? prefix.size() : 0, continues ? "" : " ");
      for (const auto& [untidy, tidy] : tidyings) replace_in(token, untidy, tidy, limit);
    }
  };
}

Decoder::Step strip_decoder(const Json& step) {
  return [content = character_field(step, "content"), leading = whole_number(field(step, "start")),
          trailing = whole_number(field(step, "stop"))](Tokens& tokens, size_t /*limit*/) {
    for (std::string& token : tokens) {
      std::string_view rest = token;
      for (int i = 0; i < leading && rest.starts_with(content); ++i) rest.remove_prefix(content.size());
      for (int i = 0; i < trailing && rest.ends_with(content); ++i) rest.remove_suffix(content.size());
      token = std::string(rest);
    }
  };
}

Decoder::Step read_decoder_step(const Json& step) {
  const std::string& type = text_field(step, "type");
  if (type == "BPEDecoder") return bpe_decoder(step);
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "Fuse") return fuse;
  if (type == "Metaspace") return metaspace_decoder(Metaspace(step));
  if (type == "Replace") return replace_decoder(step);
  if (type == "Strip") return strip_decoder(step);
  if (type == "WordPiece") return word_piece_decoder(step);
  fail("the decoder '{:.60}' is not supported", type);
}

}  // namespace

Decoder::Decoder(const Json& description) : separator_(description.is_null() ? " " : "") {
  for (const Json* step : steps_of(description, "decoders")) steps_.push_back(read_decoder_step(*step));
}

std::string Decoder::decode(Tokens tokens) const {
  size_t size = 0;
  for (const std::string& token : tokens) size += token.size() + 1;
  for (const Step& step : steps_) step(tokens, growth_limit(size));
  return join(tokens, separator_);
}

}  // namespace gradloom::text::tokenizer
