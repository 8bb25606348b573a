// tokenizer.json. After the first zero byte comes a text to encode with it.
#include "text/tokenizer/tokenizer.h"

#include <numeric>

#include "fuzzer.h"
#include "text/tokenizer/utf8.h"

using namespace gradloom;

namespace {

void check_spans(const text::Encoding& encoding, std::string_view sample) {
  if (encoding.spans.size() != encoding.ids.size()) fuzz::fault("a token has no span");
  Interval last;
  for (const Interval span : encoding.spans) {
    if (span.begin < last.begin || span.end < last.end) fuzz::fault("the spans go backwards");
    if (span.begin > span.end || span.end > std::ssize(sample)) fuzz::fault("a span is not part of the text");
    if (!text::tokenizer::is_utf8(sample.substr(span.begin, span.size()))) fuzz::fault("a span cuts a character");
    last = span;
  }
}

}  // namespace

int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  const std::string_view input(bytes, size);
  const size_t end = std::min(input.find('\0'), size);
  const std::string sample = text::tokenizer::mended(input.substr(std::min(end + 1, size)));
  fuzz::may_refuse([&] {
    const text::Tokenizer tokenizer(input.substr(0, end));
    const text::Encoding encoding = tokenizer.encode(sample);
    check_spans(encoding, sample);
    text::TokenIds others(16);
    std::iota(others.begin(), others.end(), -1);
    const std::string decoded = tokenizer.decode(tokenizer.frame(encoding.ids, &others).ids, false);
    if (!text::tokenizer::is_utf8(decoded)) fuzz::fault("the decoded text is not UTF-8");
  });
  return 0;
}
