// Chat templates. What one renders must be UTF-8, and its turns must lie within the text.
#include <nlohmann/json.hpp>

#include "fuzzer.h"
#include "text/jinja/template.h"

using namespace gradloom;

int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  static const auto variables = nlohmann::ordered_json::parse(R"({"s": " Straße ΟΔΟΣ\n🙂 ", "n": 3, "messages": [
      {"role": "user", "content": "a, b"},
      {"role": "assistant", "content": null, "calls": [{"at": [true, -0.5, 18446744073709551615], "": {}}]}]})");
  fuzz::may_refuse([&] {
    const text::Rendering rendering = text::Template({bytes, size}).render(variables);
    nlohmann::ordered_json(rendering.text).dump();  // It throws on bytes that are not UTF-8.
    for (const Interval& turn : rendering.turns) {
      if (turn.size() < 0 || turn.end > std::ssize(rendering.text)) fuzz::fault("a turn lies outside the text");
    }
  });
  return 0;
}
