// One kernel's work on one of several equal bands of its leading rows, and the loop that runs such kernels.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "ir/op.h"

namespace gradloom {

// For each operand and result, whether it is cut. Each band reads all of any other operand, and has a share in any
// other result. Nothing if the kernel cannot run in so many bands.
std::optional<Flags> cut_slots(const Graph& graph, const Node& node, int64_t bands);
// The most that it can run in, if that is more than one.
std::optional<int64_t> most_bands(const Graph& graph, const Node& node);
// The kernel, on operands of one band.
Values add_band(const Graph& graph, const Node& node, const Values& operands, int64_t bands);

// Builds a scan with an iteration for each band.
class BandLoop {
 public:
  // Gives a whole result, once the loop is finished.
  using Total = std::function<Value()>;

  BandLoop(Builder& outer, int64_t bands) : outer_(outer), bands_(bands), body_(outer.origin()) {}

  Builder& body() { return body_; }
  Shape shape_for(const Shape& whole, bool is_cut) const;
  // A value from outside, as the body sees it. Its shape is unspecified.
  Value read(Value whole, bool is_cut);
  // For one of the results that add_band gave for this kernel.
  Total total(const Node& node, const Values& parts, size_t result, bool is_cut);
  void finish();

 private:
  // Of the scan's operands or results, by kind.
  struct Port {
    Value outside;
    Value input;
    Value output;
  };

  Total summed(Value part);
  Total stacked(Value part);

  Builder& outer_;
  int64_t bands_;
  Builder body_;
  std::vector<Port> carried_, scanned_, captured_, stacked_;
  std::map<std::pair<ValueId, bool>, Value> read_;
};

}  // namespace gradloom
