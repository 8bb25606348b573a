#include "report/html.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "gradloom/words.h"

namespace gradloom::report {

std::string escaped(const std::string& text) {
  using Json = nlohmann::json;
  const auto valid = Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
  std::string result;
  for (const char c : printable_line(valid)) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    result += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return result;
}

}  // namespace gradloom::report
