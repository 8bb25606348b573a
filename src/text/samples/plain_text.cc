// No place in a text is a safe cut for every tokenizer. So the text is encoded in windows that overlap, and one window
// hands over to the next where both give the same run of tokens. If they never do, the window grows.

#include "text/samples/plain_text.h"

#include <utility>

#include "base/lists.h"
#include "data/byte_stream.h"

namespace gradloom::text {
namespace {

constexpr int64_t kWindowBytes = 1 << 18;
constexpr int64_t kOverlapBytes = 1 << 11;
constexpr int64_t kAgreeingTokens = 16;

int64_t start_of_character(std::string_view text, int64_t byte) {
  for (int step = 0; step < 3 && byte > 0 && (text[byte] & 0xc0) == 0x80; ++step) --byte;
  return byte;
}

struct Handover {
  int64_t earlier;  // the token of each window at which they meet
  int64_t later;
};

// The later window begins `offset` bytes into the earlier. They meet in the middle of the overlap, away from both ends.
std::optional<Handover> find_handover(const Encoding& earlier, const Encoding& later, int64_t offset) {
  const auto first_from = [](const Encoding& encoding, int64_t byte) {
    return std::ranges::lower_bound(encoding.spans, byte, {}, &Interval::begin) - encoding.spans.begin();
  };
  const Handover place = {first_from(earlier, offset + kOverlapBytes / 2), first_from(later, kOverlapBytes / 2)};
  for (int64_t i = 0; i < kAgreeingTokens; ++i) {
    const int64_t a = place.earlier + i;
    const int64_t b = place.later + i;
    if (a >= std::ssize(earlier.ids) || b >= std::ssize(later.ids) || earlier.ids[a] != later.ids[b] ||
        earlier.spans[a].begin != later.spans[b].begin + offset) {
      return std::nullopt;
    }
  }
  return place;
}

}  // namespace

void stream_tokens(const std::string& path, const Language& language,
                   const std::function<void(const TokenIds&)>& take) {
  data::ByteStream file = data::open_file(path);
  std::string text(file.signature());
  check(!text.starts_with("\xff\xfe") && !text.starts_with("\xfe\xff"), "found UTF-16 text; save it as UTF-8");
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);

  // A window stops before the last character that has been read, which may not be whole.
  bool has_more = true;
  int64_t end = 0;
  const auto read_on = [&](int64_t bytes) {
    const size_t before = text.size();
    has_more = has_more && file.append_to(text, bytes) && std::cmp_equal(text.size() - before, bytes);
    end = has_more ? start_of_character(text, std::ssize(text) - 1) : std::ssize(text);
  };
  bool is_first = true;
  const auto encode = [&](int64_t begin) {
    const std::string_view part = std::string_view(text).substr(begin, end - begin);
    return is_first && begin == 0 ? language.begin(part) : language.tokenizer().encode(part);
  };

  read_on(kWindowBytes);
  Encoding window = encode(0);
  int64_t given = 0;  // of the window's tokens
  while (has_more) {
    const int64_t offset = start_of_character(text, end - kOverlapBytes);
    read_on(std::max(kWindowBytes, end - kWindowBytes));
    Encoding next = encode(offset);
    if (const std::optional<Handover> place = find_handover(window, next, offset)) {
      take(sublist(window.ids, given, place->earlier));
      text.erase(0, offset);
      end -= offset;
      is_first = false;
      given = place->later;
      window = std::move(next);
    } else {
      window = encode(0);
    }
  }
  take(sublist(window.ids, given));
}

}  // namespace gradloom::text
