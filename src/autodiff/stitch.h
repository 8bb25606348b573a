// Differentiating a region: splitting it into a forward and a backward graph, and choosing what passes between them.
#pragma once

#include "autodiff/tape.h"

namespace gradloom {

struct StitchRequest {
  Region region;
  Flags wrt;     // for each input
  Flags seeded;  // for each output
  // The inputs whose descendants are saved for the backward graph. It computes all else again, so no flag at all means
  // full recomputation. A loop leaves out what it captures, since that would be saved alike in each iteration.
  Flags save;

  auto operator<=>(const StitchRequest&) const = default;
};

struct Stitched {
  Region forward;   // (inputs...) -> outputs..., saved...
  Region backward;  // (inputs..., saved..., cotangents of the seeded outputs...) -> gradients of the wrt inputs...
};

// Differentiates each region once for each request, so call sites share one backward function.
class Stitcher : public std::enable_shared_from_this<Stitcher> {
 public:
  const Stitched& stitch(const StitchRequest& request);

 private:
  std::map<StitchRequest, Stitched> done_;
};

// `gradients`, with zeros like the corresponding one of `like` in place of each empty one.
Values or_zeros(Values gradients, const Values& like);

}  // namespace gradloom
