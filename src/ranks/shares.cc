#include "ranks/shares.h"

#include "base/os/system.h"

namespace gradloom {
namespace {

// Copies `rows` rows of `bytes` each, between places where they lie so far apart.
void copy_rows(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride, int64_t rows,
               int64_t bytes) {
  for (int64_t row = 0; row < rows; ++row) std::copy_n(from + row * from_stride, bytes, to + row * to_stride);
}

Tensor own_share(const Tensor& tensor, MeshAxis axis, const Layout& split, const Position& position) {
  const auto [before, after] = Pieces::of(tensor.shape(), split);
  const int64_t piece = after * size_of(tensor.dtype());
  const Interval own = position.share(axis, split.units);
  Tensor share = uninitialized(local_type(type_of(tensor), axis, split, position));
  copy_rows(share.data(), own.size() * piece, tensor.data() + own.begin * piece, split.units * piece, before,
            own.size() * piece);
  return share;
}

// The ranks' shares are gathered one after another, and then put in their places.
Tensor join_along(const Tensor& share, int64_t length, const Layout& split, Communicator& group) {
  Shape shape = share.shape();
  shape[split.axis] = length;
  const auto [before, after] = Pieces::of(shape, split);
  Tensor shares(share.dtype(), shape);
  const Segmented array = {shares.data(), share.dtype(), split.units, before * after};
  std::copy_n(share.data(), share.bytes(),
              array.at(Interval::share(split.units, group.member(), group.members()).begin));
  group.all_gather({&array, 1});
  if (before == 1) return shares;
  Tensor whole(share.dtype(), shape);
  const int64_t piece = after * size_of(share.dtype());
  for (int member = 0; member < group.members(); ++member) {
    const Interval part = Interval::share(split.units, member, group.members());
    copy_rows(whole.data() + part.begin * piece, split.units * piece, array.at(part.begin), part.size() * piece, before,
              part.size() * piece);
  }
  return whole;
}

}  // namespace

Tensor share_of(const Tensor& whole, const Holding& holding, const Position& position) {
  if (!holding.is_on(position.stage())) return uninitialized(holding.local_type(type_of(whole), position));
  Tensor share = whole;
  for (const MeshAxis axis : kSplitAxes) {
    const Layout& layout = holding.sharding[axis];
    if (layout.is_split()) share = own_share(share, axis, layout, position);
    if (layout.is_partial() && position.index[axis] > 0) share = zeros(type_of(share));
  }
  return share.data() == whole.data() ? share.clone() : share;
}

Tensor join_shares(Tensor share, const Type& whole, const Holding& holding, Rank& rank) {
  if (!holding.stages.empty()) {
    const int owner = holding.stages[0];
    const Type type = local_type(whole, holding.sharding, rank.position());
    if (rank.position().stage() != owner) share = uninitialized(type);
    rank.group(kStageAxis).broadcast(owner, share.data(), type.bytes());
  }
  for (const MeshAxis axis : kSplitAxes) {
    const Layout& layout = holding.sharding[axis];
    if (layout.is_split()) share = join_along(share, whole.shape[layout.axis], layout, rank.group(axis));
  }
  return share;
}

void release_memory(Tensor tensor) { os::release_pages(tensor.data(), tensor.bytes()); }

}  // namespace gradloom
