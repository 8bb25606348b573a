#pragma once

#include <string>
#include <string_view>

#include "gradloom/words.h"

namespace gradloom::cli {

// "label: message", on standard error.
void say(std::string_view label, std::string_view message);
// On standard output. Fails if it does not get there.
void print_result(std::string_view text);

// Opens /dev/null for each standard stream that is closed, or else the next file to be opened would take its place.
void fill_closed_streams();

}  // namespace gradloom::cli
