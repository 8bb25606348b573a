// Operators that choose elements by their values. What they choose is gathered, so it has a gradient.
#include <array>
#include <cmath>
#include <functional>

#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

constexpr std::string_view kSpecialised = "an output size that depends on trained weights";

Results top_k(Context& n) {
  n.disregard({"sorted"});  // without which any order will do
  const int64_t axis = n.axis(n[0].rank(), -1);
  const int64_t k = n.opset() < 10 ? n.integer("k") : n.input_int(1);
  check(k >= 0 && k <= n[0].dim(axis), "its k is {}, but its axis has {} elements", k, n[0].dim(axis));
  const Value order = arg_sort(move_axis(n[0], axis, -1), n.flag("largest", true));
  const Value indices = move_axis(slice(order, -1, 0, k), -1, axis);
  return {gather_along(n[0], indices, axis), indices};
}

// The row-major positions where `mask` holds.
Value true_positions(const Context& n, Value mask) {
  const Value flags = convert(reshape(mask, {mask.size()}), DType::kI64);
  return slice(arg_sort(flags, true), 0, 0, to_ints(n.evaluate(sum_all(flags)))[0]);
}

Results non_zero(Context& n) {
  const Shape& shape = n[0].shape();
  const Value found = true_positions(n, convert(n[0], DType::kBool));
  const auto column = [&](const Ints& values) { return unsqueeze(n.constant(int_list(values)), {1}); };
  return found / column(dense_strides(shape)) % column(shape);
}

// The input and the axis to choose along. Without an axis, the input is flattened.
std::pair<Value, int64_t> input_and_axis(const Context& n) {
  if (n.has_attribute("axis")) return {n[0], n.axis(n[0].rank())};
  return {reshape(n[0], {n[0].size()}), 0};
}

Results compress(Context& n) {
  check(n[1].dtype() == DType::kBool && n[1].rank() == 1, "its condition should be a vector of bools, found {}",
        n[1].type());
  const auto [x, axis] = input_and_axis(n);
  return gather(x, true_positions(n, n[1]), axis);
}

// The rows' indices, grouped where rows are equal, in ascending order of the rows. NaN is the greatest value.
template <class T>
std::vector<Ints> equal_rows(const Tensor& rows) {
  const int64_t width = element_count(sublist(rows.shape(), 1));
  const auto row = [&](int64_t i) { return std::span(rows.data<T>() + i * width, width); };
  const auto precedes = [&](int64_t i, int64_t j) {
    return std::ranges::lexicographical_compare(row(i), row(j), [](T first, T second) {
      const auto a = static_cast<Arithmetic<T>>(first);
      const auto b = static_cast<Arithmetic<T>>(second);
      return a < b || (!std::isnan(a) && std::isnan(b));
    });
  };
  Ints order = iota(0, rows.shape()[0]);
  std::ranges::stable_sort(order, std::function<bool(int64_t, int64_t)>(precedes));
  std::vector<Ints> groups;
  for (const int64_t i : order) {
    if (groups.empty() || precedes(groups.back()[0], i)) groups.emplace_back();
    groups.back().push_back(i);
  }
  return groups;
}

Results unique(Context& n) {
  const auto [x, axis] = input_and_axis(n);
  const Tensor rows = n.evaluate(move_axis(x, axis, 0));
  std::vector<Ints> groups = visit_dtype(x.dtype(), [&]<class T>() { return equal_rows<T>(rows); });
  if (!n.flag("sorted", true)) std::ranges::sort(groups);
  Ints firsts;
  Ints inverse(x.dim(axis));
  Ints counts;
  for (const Ints& group : groups) {
    for (const int64_t row : group) inverse[row] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  const Value indices = n.constant(int_list(firsts));
  return {gather(x, indices, axis), indices, n.constant(int_list(inverse)), n.constant(int_list(counts))};
}

// A box's extent on its two axes.
struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  static Box from_corners(const float* v) {
    return {{std::min(v[0], v[2]), std::min(v[1], v[3])}, {std::max(v[0], v[2]), std::max(v[1], v[3])}};
  }
  static Box from_center(const float* v) {
    return {{v[0] - v[2] / 2, v[1] - v[3] / 2}, {v[0] + v[2] / 2, v[1] + v[3] / 2}};
  }
  float area() const { return std::max(high[0] - low[0], 0.0F) * std::max(high[1] - low[1], 0.0F); }
};

float intersection_over_union(const Box& a, const Box& b) {
  const Box common = {{std::max(a.low[0], b.low[0]), std::max(a.low[1], b.low[1])},
                      {std::min(a.high[0], b.high[0]), std::min(a.high[1], b.high[1])}};
  return common.area() > 0 ? common.area() / (a.area() + b.area() - common.area()) : 0;
}

struct Suppression {
  int64_t most = 0;
  float overlap = 0;
  std::optional<float> score;

  // The boxes that are kept, from the best.
  Ints survivors(const std::vector<Box>& boxes, const float* scores) const {
    Ints candidates = iota(0, std::ssize(boxes));
    std::erase_if(candidates, [&](int64_t i) { return std::isnan(scores[i]) || (score && scores[i] <= *score); });
    std::ranges::stable_sort(candidates, [&](int64_t i, int64_t j) { return scores[i] > scores[j]; });
    Ints kept;
    for (const int64_t i : candidates) {
      if (std::ssize(kept) >= most) break;
      const auto hides = [&](int64_t j) { return intersection_over_union(boxes[i], boxes[j]) > overlap; };
      if (std::ranges::none_of(kept, hides)) kept.push_back(i);
    }
    return kept;
  }
};

Results non_max_suppression(Context& n) {
  check(n[1].rank() == 3 && n[0].shape() == Shape{n[1].dim(0), n[1].dim(2), 4}, "the boxes {} do not fit the scores {}",
        n[0].type(), n[1].type());
  const auto floats = [&](Value value) { return n.evaluate(convert(value, DType::kF32)); };
  Suppression suppression;
  if (n.has(2)) suppression.most = n.input_int(2);
  if (n.has(3)) suppression.overlap = *floats(reshape(n[3], {})).data<float>();
  if (n.has(4)) suppression.score = *floats(reshape(n[4], {})).data<float>();
  const auto read_box = n.flag("center_point_box") ? Box::from_center : Box::from_corners;
  const Tensor extents = floats(n[0]);
  const Tensor scores = floats(n[1]);
  const int64_t classes = n[1].dim(1);
  const int64_t count = n[1].dim(2);

  Ints selected;
  for (int64_t sample = 0; scores.size() > 0 && sample < n[1].dim(0); ++sample) {
    std::vector<Box> boxes(count);
    for (int64_t i = 0; i < count; ++i) boxes[i] = read_box(extents.data<float>() + (sample * count + i) * 4);
    for (int64_t label = 0; label < classes; ++label) {
      for (const int64_t box :
           suppression.survivors(boxes, scores.data<float>() + (sample * classes + label) * count)) {
        selected.insert(selected.end(), {sample, label, box});
      }
    }
  }
  return reshape(n.constant(int_list(selected)), {std::ssize(selected) / 3, 3});
}

}  // namespace

Operators selection_operators() {
  return {
      {"Compress", compress, {1}, kSpecialised}, {"NonMaxSuppression", non_max_suppression, {2, 3, 4}, kSpecialised},
      {"NonZero", non_zero, {0}, kSpecialised},  {"TopK", top_k, {1}},
      {"Unique", unique, {}, kSpecialised},
  };
}

}  // namespace gradloom::onnx
