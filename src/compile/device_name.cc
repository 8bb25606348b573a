#include "compile/device_name.h"

#include <charconv>
#include <cstdint>

#include "base/error.h"

namespace gradloom {

DeviceName DeviceName::parse(const std::string& text) {
  const std::string kind = text.substr(0, text.find(':'));
  DeviceName name = {kind == "cuda"};
  std::uint16_t ordinal = 0;
  const char* end = text.data() + text.size();
  if (kind != text) {
    const auto [rest, error] = std::from_chars(text.data() + kind.size() + 1, end, ordinal);
    if (rest == end && error == std::errc()) name.ordinal = ordinal;
  }
  require((name.is_gpu || kind == "cpu") && (name.ordinal || kind == text),
          "there is no device '{}'; expected cpu, cuda or cuda:N", text);
  return name;
}

}  // namespace gradloom
