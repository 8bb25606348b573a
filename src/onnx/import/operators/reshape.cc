// Operators that read a tensor's shape, or rearrange and repeat its axes.
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

Results shape_node(Context& n) {
  const int64_t rank = n[0].rank();
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const Ints lengths = pick(n[0].shape(), iota(bound(n.integer("start", 0)), bound(n.integer("end", rank))));
  return n.constant(int_list(lengths));
}

Results size_node(Context& n) { return n.constant(from_ints({DType::kI64, {}}, {n[0].size()})); }

Results reshape_node(Context& n) {
  const Value x = n[0];
  Shape shape = n.input_ints(1);
  const bool allows_zero = n.flag("allowzero");
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !allows_zero) shape[axis] = x.dim(axis);
  }
  if (const auto unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    const int64_t others = element_count(without(shape, {unknown - shape.begin()}));
    check(others != 0 && x.size() % others == 0, "{} cannot be reshaped to {}", x.type(), to_string(shape));
    *unknown = x.size() / others;
  }
  return reshape(x, shape);
}

Results flatten(Context& n) {
  const Value x = n[0];
  const int64_t axis = n.integer("axis", 1) == x.rank() ? x.rank() : n.axis(x.rank(), 1);
  return reshape(x, {element_count(x.shape(), 0, axis), element_count(x.shape(), axis, x.rank())});
}

Results squeeze_node(Context& n) {
  const Value x = n[0];
  const std::optional<Ints> listed = n.moved_ints("axes", 1);
  if (!listed) return reshape(x, squeezed(x.shape()));
  const Ints axes = normalize_axes(*listed, x.rank());
  for (const int64_t axis : axes) check(x.dim(axis) == 1, "axis {} of {} is not of length 1", axis, x.type());
  return squeeze(x, axes);
}

Results unsqueeze_node(Context& n) {
  const Ints axes = n.opset() < 13 ? n.ints("axes") : n.input_ints(1);
  return unsqueeze(n[0], normalize_axes(axes, n[0].rank() + std::ssize(axes)));
}

Results transpose_node(Context& n) {
  Ints reversed = iota(0, n[0].rank());
  std::ranges::reverse(reversed);
  return transpose(n[0], n.ints("perm", reversed));
}

Results expand(Context& n) { return broadcast_to(n[0], broadcast_shapes(n[0].shape(), n.input_ints(1))); }

// Each axis gets a new one in front that repeats it, and the two are merged.
Results tile(Context& n) {
  const Value x = n[0];
  const Ints repeats = n.input_ints(1);
  check(std::ssize(repeats) == x.rank(), "it has {} repeats for {}", repeats.size(), x.type());
  Shape spread;
  Shape merged;
  Ints new_axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      new_axes.push_back(std::ssize(spread));
      spread.push_back(repeats[axis]);
    }
    spread.push_back(x.dim(axis));
    merged.push_back(element_count(Shape{repeats[axis], x.dim(axis)}));
  }
  return reshape(broadcast(x, spread, new_axes), merged);
}

int64_t block_size(const Context& n) {
  const int64_t block = n.integer("blocksize");
  check(n[0].rank() == 4, "expected four axes, found {}", n[0].type());
  check(block > 0 && block <= kMaxElements / block, "its blocksize is {}", block);
  return block;
}

// Whether a block's elements lie next to each other among the channels.
bool keeps_blocks_together(const Context& n) { return n.choice("mode", "DCR", {"DCR", "CRD"}) == "CRD"; }

Results depth_to_space(Context& n) {
  const int64_t block = block_size(n);
  const Value x = n[0];
  check(x.dim(1) % (block * block) == 0, "the channels of {} do not fill blocks of {}", x.type(), block);
  const int64_t channels = x.dim(1) / (block * block);
  const Value blocks =
      !keeps_blocks_together(n)
          ? transpose(reshape(x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

Results space_to_depth(Context& n) {
  const int64_t block = block_size(n);
  const Value x = n[0];
  check(x.dim(2) % block == 0 && x.dim(3) % block == 0, "{} does not divide into blocks of {}", x.type(), block);
  const int64_t height = x.dim(2) / block;
  const int64_t width = x.dim(3) / block;
  const Ints order = keeps_blocks_together(n) ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4};
  const Value blocks = transpose(reshape(x, {x.dim(0), x.dim(1), height, block, width, block}), order);
  return reshape(blocks, {x.dim(0), x.dim(1) * block * block, height, width});
}

}  // namespace

Operators reshape_operators() {
  return {
      {"DepthToSpace", depth_to_space},
      {"Expand", expand, {1}},
      {"Flatten", flatten},
      {"Identity", [](Context& n) -> Results { return {n.item(0)}; }},
      {"Reshape", reshape_node, {1}},
      {"Shape", shape_node, {0}},
      {"Size", size_node, {0}},
      {"SpaceToDepth", space_to_depth},
      {"Squeeze", squeeze_node, {1}},
      {"Tile", tile, {1}},
      {"Transpose", transpose_node},
      {"Unsqueeze", unsqueeze_node, {1}},
  };
}

}  // namespace gradloom::onnx
