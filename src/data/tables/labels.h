// A table's column of class names.
#pragma once

#include "data/samples.h"
#include "data/tables/columns.h"

namespace gradloom::data {

class LabelColumn {
 public:
  // `place` says where the label is, and is called only the first time that it is seen.
  void add(const std::string& label, const std::function<std::string()>& place);
  // The known classes, or else those that were seen.
  Strings classes(const std::string& path, const TableRequest& request) const;
  // Each label's number among those.
  Samples finish(const Strings& classes, const Locate& locate);

 private:
  // Until all the names are known, each has a code in the order of its first appearance.
  std::map<std::string, int64_t> codes_;
  Strings places_;
  Spool column_{DType::kI64};
  int64_t count_ = 0;
};

}  // namespace gradloom::data
