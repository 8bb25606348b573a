#include "shard/exchange.h"

#include "ops/collective.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

// Collectives split only axis 0. These go to and from [pieces, before, after].
Value pieces_first(Value x, const Pieces& pieces, int64_t count) {
  return transpose(reshape(x, {pieces.before, count, pieces.after}), {1, 0, 2});
}
Value pieces_in_place(Value x, const Shape& shape) { return reshape(transpose(x, {1, 0, 2}), shape); }

}  // namespace

Values Exchange::add(const Op& op, const Values& operands, Attributes attributes) {
  Builder& builder = token_.builder();
  // Work of another role might be recomputed.
  const Builder::Scope scope(builder, {Role::kCommunicate, builder.origin().placement, builder.origin().source});
  const Values results = builder.add_multiple(op, chain(Values{token_}, operands), std::move(attributes));
  token_ = results[0];
  return sublist(results, 1);
}

Shape Exchange::own_shape(const Shape& shape, MeshAxis axis, const Layout& split) const {
  return local_type({.shape = shape}, axis, split, position_).shape;
}

// Splits are undone before any is made, so that no axis of the value is ever split twice.
Value Exchange::reshard(Shard shard, const Shape& whole, const Sharding& wanted) {
  auto& [x, now] = shard;
  Builder& builder = x.builder();
  const Builder::Scope scope(builder, {Role::kCommunicate, builder.origin().placement, builder.origin().source});
  for (const MeshAxis axis : kSplitAxes) {
    if (now[axis].is_split() && now[axis] != wanted[axis]) x = gathered(x, axis, std::exchange(now[axis], {}), whole);
  }
  for (const MeshAxis axis : kSplitAxes) {
    if (now[axis].is_whole() && wanted[axis].is_split()) x = own_share(x, axis, wanted[axis]);
  }
  for (const MeshAxis axis : kSplitAxes) {
    if (now[axis].is_partial() && !wanted[axis].is_partial()) x = sum(x, axis, wanted[axis]);
  }
  for (const MeshAxis axis : kSplitAxes) {
    if (now[axis].is_whole() && wanted[axis].is_partial() && position_.index[axis] > 0) x = zeros_like(x);
  }
  return x;
}

Value Exchange::own_share(Value x, MeshAxis axis, const Layout& split) const {
  const auto [begin, end] = position_.share(axis, split.units);
  const int64_t piece = split.piece(x.shape());
  if (split.runs == 1) return slice(x, split.axis, begin * piece, end * piece);
  const Pieces pieces = Pieces::of(x.shape(), split);
  return reshape(slice(reshape(x, {pieces.before, split.units, pieces.after}), 1, begin, end),
                 own_shape(x.shape(), axis, split));
}

Value Exchange::gathered(Value x, MeshAxis axis, const Layout& split, const Shape& whole) {
  Shape shape = x.shape();
  shape[split.axis] = whole[split.axis];
  const Value rows = pieces_first(x, Pieces::of(shape, split), position_.share(axis, split.units).size());
  return pieces_in_place(add(op::kAllGather, {rows}, {{attr::kMeshAxis, axis}, {attr::kRows, split.units}})[0], shape);
}

Value Exchange::stack(Value x, MeshAxis axis) {
  const int64_t ranks = position_.mesh[axis];
  return gathered(unsqueeze(x, {0}), axis, Layout::split(0, ranks), {ranks});
}

Value Exchange::all_reduce(Value x, MeshAxis axis) { return sum(x, axis, {}); }

Value Exchange::sum(Value x, MeshAxis axis, const Layout& wanted) {
  std::vector<Sum> sums = {{x.shape(), wanted, x}};
  start(sums, axis, false);
  finish(sums, axis, false);
  return sums[0].value;
}

void Exchange::start(std::vector<Sum>& sums, MeshAxis axis, bool overlaps) {
  Values arrays;
  Ints scatters;
  for (const auto& [shape, wanted, x] : sums) {
    arrays.push_back(wanted.is_split() ? pieces_first(x, Pieces::of(shape, wanted), wanted.units)
                                       : reshape(x, {x.size()}));
    scatters.push_back(wanted.is_split() ? 1 : 0);
  }
  arrays =
      add(op::kSumStart, arrays, {{attr::kMeshAxis, axis}, {attr::kScatters, scatters}, {attr::kOverlaps, overlaps}});
  for (size_t i = 0; i < sums.size(); ++i) sums[i].value = arrays[i];
}

void Exchange::finish(std::vector<Sum>& sums, MeshAxis axis, bool overlaps) {
  Values arrays;
  Ints begins;
  Ints ends;
  for (const auto& [shape, wanted, x] : sums) {
    const Interval rows = wanted.is_split() ? position_.share(axis, wanted.units) : Interval{0, x.size()};
    arrays.push_back(x);
    begins.push_back(rows.begin);
    ends.push_back(rows.end);
  }
  arrays = add(op::kSumFinish, arrays, {{attr::kBegins, begins}, {attr::kEnds, ends}, {attr::kOverlaps, overlaps}});
  for (size_t i = 0; i < sums.size(); ++i) {
    auto& [shape, wanted, x] = sums[i];
    x = wanted.is_split() ? pieces_in_place(arrays[i], own_shape(shape, axis, wanted)) : reshape(arrays[i], shape);
  }
}

void Exchange::send(Value x, int stage, int64_t offset) {
  add(op::kSend, {x}, {{attr::kStage, stage}, {attr::kOffset, offset}});
}

Value Exchange::receive(const Type& type, int stage, int64_t offset) {
  return add(
      op::kReceive, {},
      {{attr::kStage, stage}, {attr::kOffset, offset}, {attr::kDtype, type.dtype}, {attr::kShape, type.shape}})[0];
}

}  // namespace gradloom
