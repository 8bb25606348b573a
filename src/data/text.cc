#include "data/text.h"

#include <utf8proc.h>

#include <filesystem>
#include <memory>

#include "base/error.h"

namespace gradloom::data {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

std::string normalized(std::string_view text, int options) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(bytes_of(text), std::ssize(text), &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, decltype(&std::free)> owner(result, &std::free);
  return size < 0 ? std::string(text) : std::string(result, result + size);
}

}  // namespace

std::string composed(std::string_view text) { return normalized(text, UTF8PROC_COMPOSE); }
std::string case_folded(std::string_view text) { return normalized(text, UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD); }

std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    utf8proc_int32_t letter = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(bytes_of(text), std::ssize(text), &letter);
    valid += size > 0 ? std::string(text.substr(0, size)) : strf("\\x{:02x}", *bytes_of(text));
    text.remove_prefix(std::max<utf8proc_ssize_t>(size, 1));
  }
  return valid;
}

std::string_view trimmed(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\u00a0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string extension_of(const std::string& path) {
  return lowercase(std::filesystem::path(path).extension().string());
}

std::string unzipped_extension_of(const std::string& path) {
  return extension_of(extension_of(path) == ".gz" ? path.substr(0, path.size() - 3) : path);
}

std::string list_some(const Strings& names) {
  constexpr size_t kShown = 12;
  Strings shown;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) shown.push_back(strf("'{:.60}'", names[i]));
  if (names.size() > kShown) return strf("{} and {} more", join(shown), names.size() - kShown);
  return names.empty() ? "none" : join(shown);
}

}  // namespace gradloom::data
