#include "backends/cpu/kernels/generic.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/sweep.h"

namespace gradloom::cpu {
namespace {

// Calls `visit(x, w, y)` with the indices of the three elements in each term y += x * w.
template <class Visit>
void for_each_term(const ConvShape& shape, const Sweep& sweep, const Visit& visit) {
  const int64_t group_in = shape.in_channels / shape.groups;
  const int64_t group_out = shape.out_channels / shape.groups;
  const int64_t taps = sweep.taps();
  for (int64_t pixel = 0; pixel < shape.batch * sweep.outputs(); ++pixel) {
    const int64_t image = pixel / sweep.outputs();
    sweep.for_each_tap(sweep.place(pixel % sweep.outputs()), [&](int64_t tap, int64_t source) {
      for (int64_t out = 0; out < shape.out_channels; ++out) {
        const int64_t x = (image * sweep.inputs() + source) * shape.in_channels + out / group_out * group_in;
        for (int64_t in = 0; in < group_in; ++in) {
          visit(x + in, (out * group_in + in) * taps + tap, pixel * shape.out_channels + out);
        }
      }
    });
  }
}

// Unsigned, so that an integer sum wraps round.
template <class T>
using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;

template <class T>
Sum<T> term(const void* elements, int64_t index) {
  return convert_element<Sum<T>>(static_cast<const T*>(elements)[index]);
}

}  // namespace

void matmul_generic(DType dtype, const MatmulShape& shape, const void* a, const void* b, const void* addend, void* c) {
  visit_dtype(dtype, [&]<class T>() {
    parallel_for(shape.batch * shape.m, shape.n * shape.k, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t matrix = row / shape.m, i = row % shape.m;
        for (int64_t j = 0; j < shape.n; ++j) {
          Sum<T> sum = addend == nullptr ? 0 : term<T>(addend, shape.adds_matrix ? row * shape.n + j : j);
          for (int64_t k = 0; k < shape.k; ++k) {
            sum += term<T>(a, matrix * shape.m * shape.k + (shape.transpose_a ? k * shape.m + i : i * shape.k + k)) *
                   term<T>(b, matrix * shape.k * shape.n + (shape.transpose_b ? j * shape.k + k : k * shape.n + j));
          }
          static_cast<T*>(c)[row * shape.n + j] = convert_element<T>(sum);
        }
      }
    });
  });
}

void cum_sum(DType dtype, const Fold& fold, const void* x, void* result) {
  visit_dtype(dtype, [&]<class T>() {
    parallel_for(fold.outer * fold.inner, fold.length, [&](int64_t begin, int64_t end, int) {
      for (int64_t line = begin; line < end; ++line) {
        int64_t at = line / fold.inner * fold.length * fold.inner + line % fold.inner;
        Sum<T> sum = 0;
        for (int64_t i = 0; i < fold.length; ++i, at += fold.inner) {
          sum += term<T>(x, at);
          static_cast<T*>(result)[at] = convert_element<T>(sum);
        }
      }
    });
  });
}

void arg_sort(DType dtype, int64_t rows, int64_t length, bool descending, const void* x, int64_t* order) {
  using Less = bool (*)(const void* keys, int64_t i, int64_t j);
  const Less less = visit_dtype(dtype, []<class T>() -> Less {
    return [](const void* keys, int64_t i, int64_t j) {
      const auto a = static_cast<Arithmetic<T>>(static_cast<const T*>(keys)[i]);
      const auto b = static_cast<Arithmetic<T>>(static_cast<const T*>(keys)[j]);
      return a < b || (!std::isnan(a) && std::isnan(b));
    };
  });
  parallel_for(rows, 32 * length, [&](int64_t begin, int64_t end, int) {
    for (int64_t first = begin * length; first < end * length; first += length) {
      std::iota(order + first, order + first + length, 0);
      // Ties go by position, because std::stable_sort would allocate.
      const auto precedes = [&](int64_t i, int64_t j) {
        return descending ? less(x, first + j, first + i) : less(x, first + i, first + j);
      };
      std::sort(order + first, order + first + length,
                [&](int64_t i, int64_t j) { return i < j ? !precedes(j, i) : precedes(i, j); });
    }
  });
}

void conv_direct(const ConvShape& shape, ConvPass pass, const double* a, const double* b, double* result) {
  const Sweep sweep(shape.input, shape.window);
  switch (pass) {
    case ConvPass::kForward:
      std::fill_n(result, shape.batch * sweep.outputs() * shape.out_channels, 0.0);
      return for_each_term(shape, sweep, [&](int64_t x, int64_t w, int64_t y) { result[y] += a[x] * b[w]; });
    case ConvPass::kInputGrad:
      std::fill_n(result, shape.batch * sweep.inputs() * shape.in_channels, 0.0);
      return for_each_term(shape, sweep, [&](int64_t x, int64_t w, int64_t y) { result[x] += a[y] * b[w]; });
    case ConvPass::kWeightGrad:
      std::fill_n(result, shape.out_channels * (shape.in_channels / shape.groups) * sweep.taps(), 0.0);
      return for_each_term(shape, sweep, [&](int64_t x, int64_t w, int64_t y) { result[w] += a[x] * b[y]; });
  }
}

}  // namespace gradloom::cpu
