// Calls into cuBLASLt and cuDNN, each with its operands and the reference's results.
#pragma once

#include "backends/cuda/driver.h"
#include "support/checks.h"

namespace gradloom::test {

struct Example {
  Tensors operands;
  Tensors results;
};

std::vector<cuda::Product> product_cases();
std::vector<cuda::Convolution> convolution_cases();
std::vector<cuda::Attention> attention_cases();

Example example_of(const cuda::Product& product);
Example example_of(const cuda::Convolution& convolution);
// A mask hides some keys by -inf, and its first row wholly. Every other row is far below zero.
Example example_of(const cuda::Attention& attention);
Tensors results_of(const cuda::Attention& attention, const Tensors& operands);

std::string text_of(const cuda::Product& product);
std::string text_of(const cuda::Convolution& convolution);
std::string text_of(const cuda::Attention& attention);

// What a sum of products may be off by, as a part of the largest one. In f32 it is far below what TF32 would cost.
double tolerance_of(DType dtype);

}  // namespace gradloom::test
