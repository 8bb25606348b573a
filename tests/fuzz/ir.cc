// The text IR. What parses and verifies must print as text that reads back the same.
#include "fuzzer.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "ops/ops.h"

using namespace gradloom;

namespace {

std::string reprinted(std::string_view text) {
  const Graph graph = parse_text(text, all_ops());
  verify(graph);
  return to_text(graph);
}

}  // namespace

int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  fuzz::may_refuse([&] {
    const std::string first = reprinted({bytes, size});
    const std::string second = fuzz::must_succeed([&] { return reprinted(first); });
    if (second != first) fuzz::fault(strf("this text:\n{}reads back as:\n{}", first, second));
  });
  return 0;
}
