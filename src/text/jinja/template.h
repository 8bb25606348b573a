// The Jinja that chat templates use, with the settings and the functions that `transformers` gives it.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.h"

namespace gradloom::text {

struct Rendering {
  std::string text;
  // For each item of the variable `messages`: the bytes of the text that a `for` loop wrote while that very item was
  // its variable, however the list was sliced or filtered. If several loops wrote some, it is the last outermost one's.
  // It is empty if none did, as when a macro or a `set` block captured what the loop wrote.
  std::vector<Interval> turns;
};

// It can read no file, and its nesting, work and output are limited. Several threads may use one at once.
class Template {
 public:
  // Fails, with the line, on bad syntax and on a tag that it lacks.
  explicit Template(std::string_view source);

  // `variables` is an object. `raise_exception` fails with the template's own message. For `strftime_now` it is
  // the start of the day `today`, which counts from 1970.
  Rendering render(const nlohmann::ordered_json& variables, int64_t today = 0) const;

 private:
  struct Tree;
  std::shared_ptr<const Tree> tree_;
};

}  // namespace gradloom::text
