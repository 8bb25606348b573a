#pragma once

#include <cmath>

#include "ops/elementwise.h"

namespace gradloom {

// The gradient of each factor of some products. A product cannot be divided by a zero, so zeros are treated apart.
// For each factor, `product(v)` gives the cotangent times the product of v over its group, and `sum(v)` the sum.
template <class Product, class Sum>
Value factor_gradients(Value factors, const Product& product, const Sum& sum) {
  const auto sum_of_others = [&](Value terms) { return sum(terms) - terms; };
  const Value is_zero = equal(factors, 0);
  const Value nonzero = select(is_zero, 1, factors);
  const Value others = product(nonzero) / nonzero;
  const Value other_zeros = sum_of_others(convert(is_zero, factors.dtype()));
  // This is 0, but where one other factor is zero its slope is the second derivative.
  const Value vanishing = others * sum_of_others(select(is_zero, factors, 0));
  const Value is_finite = abs(others) < INFINITY;
  const Value beside_zeros = select(equal(other_zeros, 1) & is_finite, vanishing, 0);
  return select(other_zeros > 0, beside_zeros, others);
}

}  // namespace gradloom
