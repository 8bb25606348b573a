// The operators that compute. Sums of floats are taken in double, and rounded once.
#include <algorithm>
#include <cmath>

#include "ops/ops.h"
#include "reference/rules.h"

namespace gradloom::reference {
namespace {

Tensor widened(const Tensor& x) { return is_float(x.dtype()) ? converted(x, DType::kF64) : x; }

// total[into] = op(total[into], x[from])
void accumulate(ScalarOp op, Tensor& total, int64_t into, const Tensor& x, int64_t from) {
  const int64_t width = size_of(x.dtype());
  std::byte* element = total.data() + into * width;
  scalar_loop(op, x.dtype(), x.dtype())(element, element, x.data() + from * width, nullptr, 1);
}

template <class T>
Tensor matmul_as(const Application& n, DType dtype) {
  const Tensor a = converted(n[0], dtype);
  const Tensor b = converted(n[1], dtype);
  const Tensor addend = n.operands.size() == 3 ? converted(n[2], dtype) : zeros({dtype, {n.result.shape.back()}});
  const bool transpose_a = n.attributes[attr::kTransposeA];
  const bool transpose_b = n.attributes[attr::kTransposeB];
  const int64_t rank = n.result.rank();
  const int64_t rows = n.result.shape[rank - 2];
  const int64_t columns = n.result.shape[rank - 1];
  const int64_t depth = a.shape()[rank - (transpose_a ? 2 : 1)];
  Tensor c(dtype, n.result.shape);
  T* next = c.data<T>();
  for_each_index({element_count(n.result.shape, 0, rank - 2), rows, columns}, [&](const Ints& at) {
    const T* left = a.data<T>() + at[0] * rows * depth;
    const T* right = b.data<T>() + at[0] * depth * columns;
    T sum = addend.data<T>()[(next - c.data<T>()) % addend.size()];
    for (int64_t k = 0; k < depth; ++k) {
      sum += left[transpose_a ? k * rows + at[1] : at[1] * depth + k] *
             right[transpose_b ? at[2] * depth + k : k * columns + at[2]];
    }
    *next++ = sum;
  });
  return converted(c, n.result.dtype);
}

// Calls `visit(pixel of x, pixel of y, tap)`, as row-major positions, for each tap that is not in the padding.
template <class Visit>
void for_each_tap(const Shape& x, const Shape& y, const Window& window, const Visit& visit) {
  const Shape x_pixels = sublist(x, 0, window.rank() + 1);
  const Shape y_pixels = sublist(y, 0, window.rank() + 1);
  for_each_index(y_pixels, [&](const Ints& output) {
    for_each_index(window.size, [&](const Ints& tap) {
      Ints input = output;
      for (int64_t axis = 0; axis < window.rank(); ++axis) {
        int64_t& at = input[axis + 1];
        at = at * window.strides[axis] + tap[axis] * window.dilations[axis] - window.pads_begin[axis];
        if (at < 0 || at >= x[axis + 1]) return;
      }
      visit(position_of(input, x_pixels), position_of(output, y_pixels), position_of(tap, window.size));
    });
  });
}

Tensors elementwise(const Application& n) {
  Tensor result = uninitialized(n.result);
  const auto operand = [&](size_t i) { return i < n.operands.size() ? n[i].data() : nullptr; };
  const ScalarLoop loop = scalar_loop(n.node.op->scalar, n.operands.back().dtype(), n.result.dtype);
  loop(result.data(), operand(0), operand(1), operand(2), result.size());
  return {result};
}

Tensors reduce(const Application& n) {
  const ScalarOp op = n.node.op->scalar;
  const Tensor x = widened(n[0]);
  const Tensor identity = reduction_identity(op, x.dtype());
  Tensor total(x.dtype(), n.result.shape);
  for (int64_t i = 0; i < total.size(); ++i) {
    std::copy_n(identity.data(), identity.bytes(), total.data() + i * identity.bytes());
  }
  const Ints kept = without(iota(0, std::ssize(x.shape())), n.attributes[attr::kAxes]);
  int64_t position = 0;
  for_each_index(x.shape(), [&](const Ints& index) {
    accumulate(op, total, position_of(pick(index, kept), total.shape()), x, position++);
  });
  return {converted(total, n.result.dtype)};
}

Tensors cum_sum(const Application& n) {
  const int64_t axis = n.attributes[attr::kAxis];
  const int64_t stride = dense_strides(n.result.shape)[axis];
  Tensor sums = widened(n[0]).clone();
  int64_t position = 0;
  for_each_index(sums.shape(), [&](const Ints& index) {
    if (index[axis] > 0) accumulate(ScalarOp::kAdd, sums, position, sums, position - stride);
    ++position;
  });
  return {converted(sums, n.result.dtype)};
}

Tensors arg_sort(const Application& n) {
  const int64_t length = n.result.shape.back();
  const bool descending = n.attributes[attr::kDescending];
  // long double holds every i64 and every double exactly, on the platforms that have a wide one.
  std::vector<long double> keys;
  visit_dtype(n[0].dtype(), [&]<class T>() {
    for (int64_t i = 0; i < n[0].size(); ++i) keys.push_back(convert_element<long double>(n[0].data<T>()[i]));
  });
  const auto less = [](long double a, long double b) { return a < b || (!std::isnan(a) && std::isnan(b)); };
  Ints orders;
  for (int64_t row = 0; row < n.result.size(); row += length) {
    Ints order = iota(0, length);
    std::ranges::stable_sort(order, [&](int64_t i, int64_t j) {
      return descending ? less(keys[row + j], keys[row + i]) : less(keys[row + i], keys[row + j]);
    });
    orders.insert(orders.end(), order.begin(), order.end());
  }
  return {from_ints(n.result, orders)};
}

Tensors matmul(const Application& n) {
  return {is_float(n.result.dtype) ? matmul_as<double>(n, DType::kF64) : matmul_as<std::uint64_t>(n, DType::kU64)};
}

// Of x, w and y, two are operands, and each element of the third is a sum of their products.
Tensors conv(const Application& n) {
  const Tensor a = widened(n[0]);
  const Tensor b = widened(n[1]);
  Tensor result = zeros({DType::kF64, n.result.shape});
  const bool makes_y = n.node.is(op::kConv);
  const bool makes_x = n.node.is(op::kConvInputGrad);
  const Shape& x = makes_x ? result.shape() : a.shape();
  const Shape& y = makes_y ? result.shape() : (makes_x ? a : b).shape();

  const Window window = window_of(n.attributes);
  const int64_t taps = element_count(window.size);
  const int64_t group_inputs = x.back() / n.attributes[attr::kGroups];
  const int64_t group_outputs = y.back() / n.attributes[attr::kGroups];
  for_each_tap(x, y, window, [&](int64_t x_pixel, int64_t y_pixel, int64_t tap) {
    for (int64_t out = 0; out < y.back(); ++out) {
      for (int64_t in = 0; in < group_inputs; ++in) {
        const int64_t at_x = x_pixel * x.back() + out / group_outputs * group_inputs + in;
        const int64_t at_w = (out * group_inputs + in) * taps + tap;
        const int64_t at_y = y_pixel * y.back() + out;
        const auto add = [&](int64_t at, int64_t at_a, int64_t at_b) {
          result.data<double>()[at] += a.data<double>()[at_a] * b.data<double>()[at_b];
        };
        makes_y ? add(at_y, at_x, at_w) : makes_x ? add(at_x, at_y, at_w) : add(at_w, at_x, at_y);
      }
    }
  });
  return {converted(result, n.result.dtype)};
}

Tensors max_pool(const Application& n) {
  const std::vector<double> x = to_doubles(n[0]);
  const int64_t channels = n.result.shape.back();
  const int64_t area = element_count(spatial_shape(n[0].shape()));
  std::vector<double> y(n.result.size(), -INFINITY);
  Ints where(y.size(), -1);
  for_each_tap(n[0].shape(), n.result.shape, window_of(n.attributes), [&](int64_t x_pixel, int64_t y_pixel, int64_t) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const double value = x[x_pixel * channels + channel];
      const int64_t at = y_pixel * channels + channel;
      if (where[at] < 0 || value > y[at] || std::isnan(value)) {
        y[at] = value;
        where[at] = x_pixel % area;
      }
    }
  });
  std::ranges::replace(where, -1, 0);
  return {from_doubles(n.results[0], y), from_ints(n.results[1], where)};
}

}  // namespace

Rule arithmetic_rule(const Op& op) {
  static const std::unordered_map<const Op*, Rule> table = {
      {&op::kCumSum, cum_sum},     {&op::kArgSort, arg_sort},    {&op::kMatmul, matmul},   {&op::kConv, conv},
      {&op::kConvInputGrad, conv}, {&op::kConvWeightGrad, conv}, {&op::kMaxPool, max_pool}};
  if (op.kind == OpKind::kElementwise) return elementwise;
  if (op.kind == OpKind::kReduction) return reduce;
  return table.contains(&op) ? table.at(&op) : nullptr;
}

}  // namespace gradloom::reference
