// Calls into cuBLASLt and cuDNN, each with its operands and the reference's results.
#pragma once

#include "backends/cuda/driver.h"
#include "support/checks.h"

namespace gradloom::test {

struct Example {
  Tensors operands;
  Tensors results;  // NaN where the library may give anything
};

std::vector<cuda::Product> product_cases();
std::vector<cuda::Convolution> convolution_cases();
std::vector<cuda::Attention> attention_cases();

Example example_of(const cuda::Product& product);
Example example_of(const cuda::Convolution& convolution);
// A bias hides every third key, and most of the second sample's are padding.
Example example_of(const cuda::Attention& attention);

std::string text_of(const cuda::Product& product);
std::string text_of(const cuda::Convolution& convolution);
std::string text_of(const cuda::Attention& attention);

// What a sum of products may be off by, as a part of the largest one. In f32 it is far below what TF32 would cost.
double tolerance_of(DType dtype);

}  // namespace gradloom::test
