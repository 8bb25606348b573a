// Runs a parsed template.
#pragma once

#include <vector>

#include "base/shape.h"
#include "text/jinja/syntax.h"

namespace gradloom::text::jinja {

// Writes the text to the workspace, and returns the `Rendering::turns` of so many messages. `slots` has a value for
// each slot of the top scope that does not start undefined, and is absent elsewhere. Fails with the line.
std::vector<Interval> interpret(const Syntax& syntax, Workspace& space, std::vector<Value> slots, int64_t messages);

}  // namespace gradloom::text::jinja
