#pragma once

#include <functional>

#include "gradloom/question.h"

namespace gradloom {

// Takes a question that will stop the command. Whoever asks goes on with one of the answers, so that the other
// questions are found too.
using Ask = std::function<void(Question)>;

// An option and its value, which is quoted if a shell would change it.
std::string spell_option(const std::string& option, const std::string& value);
// The same for a list, with a backslash before each comma within an item.
std::string spell_list(const std::string& option, const std::vector<std::string>& items);

}  // namespace gradloom
