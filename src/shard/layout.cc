#include "shard/layout.h"

namespace gradloom {

Position Position::of(const Mesh& mesh, int rank) {
  const int tensor = mesh[kTensorAxis];
  return {mesh, {rank / tensor % mesh[kDataAxis], rank % tensor, rank / tensor / mesh[kDataAxis]}};
}

Position largest_rank(const Mesh& mesh, int stage) {
  return {mesh, {mesh[kDataAxis] - 1, mesh[kTensorAxis] - 1, stage}};
}

Type local_type(Type whole, const Sharding& sharding, const Position& position) {
  for (const MeshAxis axis : kSplitAxes) {
    const Layout& layout = sharding[axis];
    if (!layout.is_split()) continue;
    whole.shape[layout.axis] = whole.shape[layout.axis] / layout.units * position.share(axis, layout.units).size();
  }
  return whole;
}

Type local_type(Type whole, MeshAxis axis, const Layout& split, const Position& position) {
  Sharding sharding;
  sharding[axis] = split;
  return local_type(std::move(whole), sharding, position);
}

Pieces Pieces::of(const Shape& shape, const Layout& split) {
  return {element_count(shape, 0, split.axis) * split.runs,
          split.piece(shape) * element_count(shape, split.axis + 1, std::ssize(shape))};
}

Type Holding::local_type(const Type& whole, const Position& position) const {
  return is_on(position.stage()) ? gradloom::local_type(whole, sharding, position) : Type{whole.dtype, {0}};
}

}  // namespace gradloom
