// Finding a table's columns by their names.
#pragma once

#include <map>
#include <optional>

#include "data/text.h"

namespace gradloom::data {

using Positions = std::vector<size_t>;

class Header {
 public:
  explicit Header(Strings columns);

  // The column of each name. Letter case, spaces and punctuation may differ, as long as the name is like no other
  // column, and the column is like no other of the `names` and their `rivals`. A name that has no column is an error
  // that gives the `purpose`, and is passed over if there is none.
  Positions find(const Strings& names, const Strings& rivals = {}, std::string_view purpose = "") const;

 private:
  std::optional<size_t> find_one(const std::string& name, const Header& wanted) const;
  Positions equal_to(const std::string& name) const;
  Positions like(const std::string& name) const;

  Strings columns_;
  std::multimap<std::string, size_t> exact_;
  std::multimap<std::string, size_t> by_letters_;
};

}  // namespace gradloom::data
