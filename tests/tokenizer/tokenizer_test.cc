// Known values on tokenizers small enough to follow by hand. tests/cli/test_tokenizers.py compares with the library.
#include "text/tokenizer/tokenizer.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace gradloom::text {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Texts = std::vector<std::string>;

// `parts` are more fields of the file.
Tokenizer tokenizer_of(std::string_view model, std::string_view parts = R"("version": "1.0")") {
  return Tokenizer(strf(R"({{"model": {}, {}}})", model, parts));
}

// Its tokens are numbered in order.
std::string model_of(const Texts& tokens, std::string_view settings) {
  Texts entries;
  for (const std::string& token : tokens) entries.push_back(strf(R"("{}": {})", token, entries.size()));
  return strf(R"({{"vocab": {{{}}}, {}}})", join(entries), settings);
}

const std::string kAnyWord = model_of({"?"}, R"("type": "WordLevel", "unk_token": "?")");

// The text that each token stands for.
Texts spans_of(const Tokenizer& tokenizer, const std::string& text) {
  Texts texts;
  for (const Interval span : tokenizer.encode(text).spans) texts.push_back(text.substr(span.begin, span.size()));
  return texts;
}

Texts words_of(std::string_view pre_tokenizer, const std::string& text) {
  return spans_of(tokenizer_of(kAnyWord, strf(R"("pre_tokenizer": {})", pre_tokenizer)), text);
}

std::string matching(std::string_view expression) {
  return strf(R"({{"type": "Split", "pattern": {{"Regex": "{}"}}, "behavior": "Removed", "invert": true}})",
              expression);
}

bool normalizes(std::string_view normalizer, std::string_view text, const std::string& result) {
  const std::string model = model_of({"?", result}, R"("unk_token": "?")");
  return tokenizer_of(model, strf(R"("normalizer": {})", normalizer)).encode(text).ids == TokenIds{1};
}

std::string decoded(std::string_view decoder, const Texts& tokens) {
  TokenIds ids;
  for (TokenId id = 0; id < std::ssize(tokens); ++id) ids.push_back(id);
  return tokenizer_of(model_of(tokens, R"("merges": [])"), strf(R"("decoder": {})", decoder)).decode(ids, false);
}

template <class Work>
void expect_error(const Work& work, const char* words) {
  EXPECT_THAT(work, ThrowsMessage<Error>(HasSubstr(words)));
}

TEST(Bpe, MergesByRankAndThenFromTheLeft) {
  for (const char* merges : {R"("merges": ["b c", "a b", "a a"])", R"("merges": [["b","c"], ["a","b"], ["a","a"]])"}) {
    const Tokenizer tokenizer = tokenizer_of(model_of({"a", "b", "c", "bc", "ab", "aa"}, merges));
    EXPECT_THAT(tokenizer.encode("abc").ids, ElementsAre(0, 3));
    EXPECT_THAT(spans_of(tokenizer, "aaaxab"), ElementsAre("aa", "a", "ab"));
  }
}

TEST(Bpe, MergesAnywhereInALongWord) {
  const Tokenizer tokenizer = tokenizer_of(model_of({"a", "é", "aé"}, R"("merges": ["a é"])"));
  // A character that has no token is dropped, so its neighbours meet.
  for (const char* pair : {"aé", "axé"}) EXPECT_EQ(tokenizer.encode(join(Texts(99, pair), "")).ids, TokenIds(99, 2));
}

TEST(Bpe, TakesAWholeWordOnlyIfItIgnoresMerges) {
  const Texts tokens = {"a", "aa"};
  EXPECT_THAT(tokenizer_of(model_of(tokens, R"("merges": [])")).encode("aa").ids, ElementsAre(0, 0));
  EXPECT_THAT(tokenizer_of(model_of(tokens, R"("merges": [], "ignore_merges": true)")).encode("aa").ids,
              ElementsAre(1));
}

TEST(Bpe, FallsBackOnBytesAndThenOnTheUnknownToken) {
  const Tokenizer tokenizer = tokenizer_of(model_of(
      {"?", "a", "<0xC3>", "<0xA9>"}, R"("merges": [], "unk_token": "?", "fuse_unk": true, "byte_fallback": true)"));
  EXPECT_THAT(tokenizer.encode("éxüa").ids, ElementsAre(2, 3, 0, 1));
  EXPECT_THAT(spans_of(tokenizer, "éxüa"), ElementsAre("é", "é", "xü", "a"));
}

TEST(Bpe, MarksTheInsideAndTheEndOfAWord) {
  const Tokenizer tokenizer =
      tokenizer_of(model_of({"a", "#a", "#a$", "#aa$"},
                            R"("merges": ["#a #a$"], "continuing_subword_prefix": "#", "end_of_word_suffix": "$")"));
  EXPECT_THAT(tokenizer.encode("aaaa").ids, ElementsAre(0, 1, 3));
}

const std::string kWordPiece =
    model_of({"?", "a", "ab", "##b", "##c"},
             R"("unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 4)");

TEST(WordPiece, TakesTheLongestTokensOrGivesUpTheWord) {
  const Tokenizer tokenizer = tokenizer_of(kWordPiece, R"("pre_tokenizer": {"type": "WhitespaceSplit"})");
  EXPECT_THAT(tokenizer.encode("abbc abx abbbb").ids, ElementsAre(2, 3, 4, 0, 0));
}

TEST(Unigram, FindsTheBestCutAndFusesWhatIsUnknown) {
  const Tokenizer tokenizer =
      tokenizer_of(R"({"unk_id": 0, "vocab": [["?", 0], ["a", -1], ["b", -4], ["c", -4], ["ab", -2], ["bc", -3]]})");
  EXPECT_THAT(tokenizer.encode("abcxéab").ids, ElementsAre(1, 5, 0, 4));
  EXPECT_THAT(spans_of(tokenizer, "abcxéab"), ElementsAre("a", "bc", "xé", "ab"));
}

TEST(Normalizers, GiveKnownValues) {
  EXPECT_TRUE(normalizes(R"({"type": "NFC"})", "e\u0302\u0323\u1112\u1161\u11ab", "\u1ec7\ud55c"));
  EXPECT_TRUE(normalizes(R"({"type": "NFD"})", "\u1ec7ﬁ", "e\u0323\u0302ﬁ"));
  EXPECT_TRUE(normalizes(R"({"type": "NFKC"})", "ﬁｶﾞ²", "fiガ2"));
  EXPECT_TRUE(normalizes(R"({"type": "Lowercase"})", "İΟΣ", "i\u0307οσ"));
  EXPECT_TRUE(normalizes(R"({"type": "BertNormalizer"})", "É\u200b字\t", "e 字  "));
  EXPECT_TRUE(normalizes(R"({"type": "Strip", "strip_left": false})", " a\u3000\n", " a"));
  EXPECT_TRUE(normalizes(R"({"type": "Replace", "pattern": {"Regex": "b*"}, "content": "-"})", "abbc", "-a-c-"));
}

TEST(Normalizers, KnowNoMoreOfUnicodeThanTheLibrary) {
  EXPECT_TRUE(normalizes(R"({"type": "NFKC"})", "㍻㋿", "平成㋿"));
  EXPECT_TRUE(normalizes(R"({"type": "StripAccents"})", "a\u0301\u07fd", "a\u07fd"));
}

TEST(Normalizers, ReplaceAShortGraphemeWholeIfItBeginsWithAKey) {
  constexpr const char* kAToX = R"({"type": "Precompiled", "precompiled_charsmap": "DAAAAACAAQBhDQAAAAAAgHgA"})";
  EXPECT_TRUE(normalizes(kAToX, "aba\u0301", "xbx"));
  EXPECT_TRUE(normalizes(kAToX, "a\u0301\u0302\u0303", "x\u0301\u0302\u0303"));
}

TEST(PreTokenizers, TreatAMatchInFiveWays) {
  const auto words = [](const char* behavior) {
    return words_of(strf(R"({{"type": "Split", "pattern": {{"String": "."}}, "behavior": "{}"}})", behavior), "a..b.");
  };
  EXPECT_THAT(words("Removed"), ElementsAre("a", "b"));
  EXPECT_THAT(words("Isolated"), ElementsAre("a", ".", ".", "b", "."));
  EXPECT_THAT(words("MergedWithPrevious"), ElementsAre("a.", ".", "b."));
  EXPECT_THAT(words("MergedWithNext"), ElementsAre("a", ".", ".b", "."));
  EXPECT_THAT(words("Contiguous"), ElementsAre("a", "..", "b", "."));
}

TEST(PreTokenizers, ReadExpressionsAsOnigurumaDoes) {
  EXPECT_THAT(words_of(matching(R"(\\s)"), "\u180e\u0085\x1c"), ElementsAre("\u0085"));
  EXPECT_THAT(words_of(matching(R"(\\w+)"), "कि²⁴"), ElementsAre("कि²"));
  EXPECT_THAT(words_of(matching(R"(\\p{Han}+)"), "字。"), ElementsAre("字"));
  EXPECT_THAT(words_of(matching("[^a[bc]]+"), "axb]yc"), ElementsAre("x", "]y"));
  EXPECT_THAT(words_of(matching(R"(^\\h|\\u00e9$)"), "aé\nféé"), ElementsAre("a", "é", "f", "é"));
}

TEST(PreTokenizers, MarkOnlyTheStartOfTheTextIfAsked) {
  const auto ids = [](const char* setting) {
    const std::string parts = strf(
        R"("added_tokens": [{{"content": "|"}}], "pre_tokenizer": {{"type": "Metaspace", "replacement": "▁", {}}})",
        setting);
    return tokenizer_of(model_of({"a", "▁a"}, R"("unk_token": "a")"), parts).encode("a|a a").ids;
  };
  EXPECT_THAT(ids(R"("prepend_scheme": "always")"), ElementsAre(1, 2, 1, 1));
  EXPECT_THAT(ids(R"("prepend_scheme": "first")"), ElementsAre(1, 2, 0, 1));
  EXPECT_THAT(ids(R"("add_prefix_space": false)"), ElementsAre(0, 2, 0, 1));
}

TEST(Spans, HoldSpacesAndWholeCharacters) {
  const Tokenizer tokenizer = tokenizer_of(model_of({"Ġ", "a", "Ã", "©", "Ġa"}, R"("merges": ["Ġ a"])"),
                                           R"("pre_tokenizer": {"type": "ByteLevel", "trim_offsets": true})");
  EXPECT_THAT(spans_of(tokenizer, "é a"), ElementsAre("", "é", "é", " a"));
}

TEST(Spans, AreOfTheOriginalText) {
  const Tokenizer tokenizer =
      tokenizer_of(model_of({"f", "i", "é", "▁"}, R"("merges": [])"),
                   R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Lowercase"},
         {"type": "Replace", "pattern": {"Regex": " +"}, "content": "▁"}, {"type": "Prepend", "prepend": "▁"}]})");
  EXPECT_THAT(spans_of(tokenizer, "ﬁ   E\u0301Ｆ"), ElementsAre("", "ﬁ", "ﬁ", "   ", "E\u0301", "Ｆ"));
}

TEST(AddedTokens, AreFoundByTheirOwnRules) {
  const Tokenizer tokenizer = tokenizer_of(kAnyWord, R"("normalizer": {"type": "Lowercase"}, "added_tokens": [
      {"content": "<S>", "special": true}, {"content": "<S>>", "special": true}, {"content": "Tag", "single_word": true},
      {"content": "[", "lstrip": true}, {"content": "]", "rstrip": true}])");
  EXPECT_THAT(tokenizer.encode("<S><S>><s>").ids, ElementsAre(1, 2, 0));
  EXPECT_THAT(spans_of(tokenizer, "TAG tagé tag"), ElementsAre("TAG", " tagé ", "tag"));
  EXPECT_THAT(spans_of(tokenizer, "a  [ b ]\n c"), ElementsAre("a", "  [", " b ", "]\n ", "c"));
  EXPECT_EQ(tokenizer.id_of("Tag"), 3);
  EXPECT_EQ(tokenizer.id_of("absent"), std::nullopt);
  EXPECT_TRUE(tokenizer.is_special(1) && tokenizer.is_added(3));
  EXPECT_FALSE(tokenizer.is_special(3) || tokenizer.is_added(0));
  EXPECT_EQ(tokenizer.decode(TokenIds{1, 0, 99, -1, 4}, false), "<S> ? [");
  EXPECT_EQ(tokenizer.decode(TokenIds{1, 0, 99, -1, 4}, true), "? [");
}

TEST(Frames, SayWhereEachTokenIsFrom) {
  const TokenIds first = {7, 8}, second = {9};
  const auto with = [](const char* processor) {
    return tokenizer_of(kAnyWord, strf(R"("post_processor": {})", processor));
  };
  const Framed bert = with(R"({"type": "BertProcessing", "cls": ["", 1], "sep": ["", 2]})").frame(first, &second);
  EXPECT_THAT(bert.ids, ElementsAre(1, 7, 8, 2, 9, 2));
  EXPECT_THAT(bert.type_ids, ElementsAre(0, 0, 0, 0, 1, 1));
  EXPECT_THAT(bert.texts, ElementsAre(-1, 0, 0, -1, 1, -1));
  const Framed roberta = with(R"({"type": "RobertaProcessing", "cls": ["", 1], "sep": ["", 2]})").frame(first, &second);
  EXPECT_THAT(roberta.ids, ElementsAre(1, 7, 8, 2, 2, 9, 2));
  EXPECT_THAT(roberta.type_ids, testing::Each(0));
  EXPECT_THAT(with("null").frame(first, &second).type_ids, ElementsAre(0, 0, 1));
  const Tokenizer templated =
      with(R"({"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [3, 4]}}, "pair": [],
      "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "s", "type_id": 0}}]})");
  EXPECT_THAT(templated.frame(first).ids, ElementsAre(7, 8, 3, 4));
}

TEST(Decoders, GiveKnownValues) {
  EXPECT_EQ(decoded(R"({"type": "ByteLevel"})", {"ĠÃ", "©", "âĤ", "a b", "ÿ"}), " é\ufffda b\ufffd");
  EXPECT_EQ(decoded(R"({"type": "Metaspace", "replacement": "▁"})", {"▁a", "b", "▁c"}), "ab c");
  EXPECT_EQ(decoded(R"({"type": "WordPiece", "prefix": "##"})", {"a", "##b", "c", "."}), "ab c.");
  EXPECT_EQ(decoded(R"({"type": "BPEDecoder", "suffix": "$"})", {"a", "b$", "c$"}), "ab c");
  EXPECT_EQ(
      decoded(R"({"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})",
              {"▁▁a", "<0xC3>", "<0xA9>", "▁b", "<0xE2>", "<0x82>"}),
      " aé b\ufffd\ufffd");
}

TEST(Tokenizer, EncodesLongRuns) {
  constexpr size_t kSize = 1 << 18;
  const std::string letters(kSize, 'a'), spaces(kSize, ' ');
  const Tokenizer bpe = tokenizer_of(model_of({"a", "Ġ", "aa"}, R"("merges": ["a a"])"),
                                     R"("pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false})");
  EXPECT_EQ(bpe.encode(letters + spaces + "a").ids.size(), kSize / 2 + kSize + 1);
  EXPECT_EQ(tokenizer_of(R"({"vocab": [["a", -1], ["aa", -1]]})").encode(letters).ids.size(), kSize / 2);
  EXPECT_EQ(tokenizer_of(kWordPiece).encode(letters).ids.size(), 1U);
  EXPECT_EQ(words_of(matching("(?:a|bc)+"), letters).size(), 1U);
}

TEST(Tokenizer, RefusesWhatItLacksByName) {
  for (const char* part : {"normalizer", "pre_tokenizer", "post_processor", "decoder"}) {
    expect_error([&] { tokenizer_of(kAnyWord, strf(R"("{}": {{"type": "Novel"}})", part)); },
                 "'Novel' is not supported");
  }
  expect_error([] { tokenizer_of(model_of({}, R"("type": "Novel")")); }, "'Novel' is not supported");
  expect_error([] { tokenizer_of(model_of({}, R"("merges": [], "dropout": 0.1)")); }, "dropout");
  for (const char* expression : {"[a&&b]", "[[:alpha:]]", "a{1,3}+", "a(?m).", R"(a\\K)", "(*ACCEPT)"}) {
    expect_error([&] { words_of(matching(expression), ""); }, "is not supported");
  }
}

TEST(Tokenizer, RefusesDamagedFilesAndTexts) {
  expect_error([] { Tokenizer("{\"model\": "); }, "damaged");
  expect_error([] { Tokenizer(std::string(100'000, '[') + std::string(100'000, ']')); }, "no 'model'");
  expect_error([] { tokenizer_of(R"({"vocab": {"a": -1}})"); }, "whole number");
  expect_error([] { tokenizer_of(R"({"vocab": [["a", 0]], "unk_id": 1})"); }, "unk_id");
  expect_error([] { tokenizer_of(model_of({"a"}, R"("merges": ["a a"])")); }, "'aa'");
  expect_error([] { tokenizer_of(model_of({"a"}, R"("unk_token": "?")")).encode("b"); }, "'?'");
  expect_error([] { normalizes(R"({"type": "Precompiled", "precompiled_charsmap": "/////w=="})", "", "a"); },
               "damaged");
  for (const char* text : {"a\xff", "a\xc3", "a\xc0\x80", "a\xed\xa0\x80", "a\xf4\x90\x80\x80"}) {
    expect_error([&] { tokenizer_of(kAnyWord).encode(text); }, "not UTF-8 at byte 1");
  }
}

TEST(Tokenizer, StopsWorkThatGrowsExponentially) {
  expect_error([] { words_of(matching("(a+)+$"), std::string(99, 'a') + "b"); }, "gave up");
  const Texts doublings(40, R"({"type": "ByteLevel"})");
  const std::string steps = join(doublings);
  expect_error([&] { normalizes(strf(R"({{"type": "Sequence", "normalizers": [{}]}})", steps), "é", "a"); },
               "rewrites");
  expect_error([&] { words_of(strf(R"({{"type": "Sequence", "pretokenizers": [{}]}})", steps), "é"); }, "rewrites");
}

}  // namespace
}  // namespace gradloom::text
