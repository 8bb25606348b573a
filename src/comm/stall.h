#pragma once

#include "base/error.h"
#include "base/shape.h"

namespace gradloom {

// For when a rank has waited too long. The `absent` ranks are those that are not waiting too.
inline std::string describe_stall(const Ints& absent, double seconds) {
  const std::string who = absent.empty() ? "the ranks have waited for each other"
                          : absent.size() == 1
                              ? strf("rank {} has died or stalled: the others waited for it", absent[0])
                              : strf("ranks {} have died or stalled: the others waited", join(absent));
  return strf("{} for {} seconds. If a step can take that long, raise --timeout", who, seconds);
}

}  // namespace gradloom
