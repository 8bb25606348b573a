#pragma once

#include <string>

namespace gradloom::report {

// Any bytes as UTF-8 that stays text, in an element or in a quoted attribute.
std::string escaped(const std::string& text);

}  // namespace gradloom::report
