#pragma once

#include <optional>
#include <string>

namespace gradloom {

// "cpu" or "cuda", with or without ":N".
struct DeviceName {
  bool is_gpu = false;
  std::optional<int> ordinal;

  // Fails with a UsageError on any other text.
  static DeviceName parse(const std::string& text);
};

}  // namespace gradloom
