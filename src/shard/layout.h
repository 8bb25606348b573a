// Where a tensor's elements are, among the ranks of a mesh.
#pragma once

#include <array>

#include "base/lists.h"
#include "base/shape.h"
#include "comm/communicator.h"

namespace gradloom {

// The axes of the mesh. Along the first two a tensor has a Layout. Along the third it is on some stages only.
enum MeshAxis : std::uint8_t { kDataAxis, kTensorAxis, kStageAxis };
constexpr std::array kSplitAxes = {kDataAxis, kTensorAxis};

// The number of ranks along each axis.
using Mesh = std::array<int, 3>;

// One rank of a mesh.
struct Position {
  Mesh mesh = {1, 1, 1};
  std::array<int, 3> index = {};

  // Tensor ranks exchange the most, so they are neighbours. Stages exchange the least.
  static Position of(const Mesh& mesh, int rank);
  int rank() const { return (stage() * mesh[kDataAxis] + index[kDataAxis]) * mesh[kTensorAxis] + index[kTensorAxis]; }
  int stage() const { return index[kStageAxis]; }
  Interval share(MeshAxis axis, int64_t units) const { return Interval::share(units, index[axis], mesh[axis]); }
};

inline int count_ranks(const Mesh& mesh) { return mesh[kDataAxis] * mesh[kTensorAxis] * mesh[kStageAxis]; }
// The rank of a stage whose every share is a largest one.
Position largest_rank(const Mesh& mesh, int stage);

// Along one axis of the mesh, each rank has all of a tensor, a share of it, or one term of a sum that is the tensor.
struct Layout {
  enum class Kind : std::uint8_t { kWhole, kSplit, kPartial };

  Kind kind = Kind::kWhole;
  // A split axis is `runs` runs, each of `units` equal pieces such as samples or heads. A rank has its share of the
  // pieces of every run. A joined projection for queries, keys and values has three runs.
  int64_t axis = 0;
  int64_t runs = 1;
  int64_t units = 1;

  static Layout split(int64_t axis, int64_t units, int64_t runs = 1) { return {Kind::kSplit, axis, runs, units}; }
  static Layout partial() { return {Kind::kPartial}; }
  bool is_whole() const { return kind == Kind::kWhole; }
  bool is_split() const { return kind == Kind::kSplit; }
  bool is_partial() const { return kind == Kind::kPartial; }
  // The positions on the split axis that one piece takes.
  int64_t piece(const Shape& whole) const { return whole[axis] / (runs * units); }

  auto operator<=>(const Layout&) const = default;
};

// Of axis 0 of a batch's arrays, along the data axis. A graph for one sample has no trace of that axis to follow.
inline Layout layout_of_samples(int64_t samples, const Mesh& mesh) {
  return samples > 1 && mesh[kDataAxis] > 1 ? Layout::split(0, samples) : Layout();
}

// By MeshAxis. The two never split the same axis of a tensor.
using Sharding = std::array<Layout, 2>;

// What one rank has of a tensor.
Type local_type(Type whole, const Sharding& sharding, const Position& position);
// The same, of one that is split along one axis of the mesh only.
Type local_type(Type whole, MeshAxis axis, const Layout& split, const Position& position);

// A tensor as [before, pieces, after], where `shape` has all of the split axis and maybe less of the others.
struct Pieces {
  int64_t before;
  int64_t after;

  static Pieces of(const Shape& shape, const Layout& split);
};

// Ascending. None stands for all.
using Stages = std::vector<int>;

// Where an input or an output of a step is.
struct Holding {
  Sharding sharding;
  Stages stages;

  bool is_on(int stage) const { return stages.empty() || std::ranges::count(stages, stage) > 0; }
  // It has no elements on another stage.
  Type local_type(const Type& whole, const Position& position) const;
  bool operator==(const Holding&) const = default;
};

}  // namespace gradloom
