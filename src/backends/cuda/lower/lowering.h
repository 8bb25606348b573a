// From a description to what it queues: a function for each operator, which holds its kernels' bodies and gives them
// sizes.
#pragma once

#include "backends/cuda/codegen/code.h"
#include "backends/cuda/codegen/faults.h"
#include "backends/cuda/tuner.h"
#include "ops/ops.h"

namespace gradloom::cuda {

struct Lowering {
  const Backend& backend;
  Sequence& sequence;
  Faults& faults;
  Tuner& tuner;
  bool allows_tf32;
  const KernelSpec& spec;
  ArrayList operands;
  ArrayList results;
  const Attributes& attributes = spec.attributes;
  const Array& result = results[0];

  const Array& operator[](size_t operand) const { return operands[operand]; }
};

inline Parameter packed(std::string name, const Array& array) { return {std::move(name), array, Parameter::kInPacks}; }

// fused.cc: a fused region, or any operator that one could hold.
PreparedKernel lower_fused(const Lowering& n);
// Several of those that reduce nothing, as a joined node has them.
PreparedKernel lower_together(const Lowering& n);
// Copies `from`, with its axes permuted if a permutation is given, converting the elements.
void launch_conversion(Sequence& sequence, const Array& to, const Array& from, const Ints& permutation = {});
// The array itself if it has this type, or else a copy in scratch.
Array converted(Sequence& sequence, const Array& array, DType dtype);

// decomposed.cc: a composite's decomposition, fused and planned in the node's scratch. Products take `factors`.
PreparedKernel lower_decomposed(const Lowering& n, DType factors, std::string slow_path);
// A graph that is ready for the planner, and takes the node's operands.
PreparedKernel lower_planned(const Lowering& n, const Graph& graph, std::string slow_path = "");

// matmul.cc
PreparedKernel lower_matmul(const Lowering& n);
// Ends a node with a product of these factors, and perhaps an addend, which is the node's last operand.
PreparedKernel finish_product(const Lowering& n, ArrayList operands, bool transpose_a, bool transpose_b);
// What a joined node of a product and a fused kernel adds to the product, if a library can do that.
Product::Epilogue epilogue_of(const Graph& region);
PreparedKernel lower_with_epilogue(const Lowering& n);

// quantized.cc
PreparedKernel lower_dequantize(const Lowering& n);
PreparedKernel lower_quantized_matmul(const Lowering& n);

// movement.cc
PreparedKernel lower_pad(const Lowering& n);
PreparedKernel lower_concat(const Lowering& n);
PreparedKernel lower_gather(const Lowering& n);
PreparedKernel lower_arg_sort(const Lowering& n);

// A file each.
PreparedKernel lower_scatter(const Lowering& n);
PreparedKernel lower_cum_sum(const Lowering& n);
PreparedKernel lower_conv(const Lowering& n);
PreparedKernel lower_attention(const Lowering& n);
PreparedKernel lower_flash_attention(const Lowering& n);

// pool.cc
PreparedKernel lower_max_pool(const Lowering& n);
PreparedKernel lower_max_unpool(const Lowering& n);

// softmax.cc
PreparedKernel lower_softmax(const Lowering& n);
PreparedKernel lower_cross_entropy(const Lowering& n);

// norm.cc
PreparedKernel lower_norm(const Lowering& n);
PreparedKernel lower_norm_grad(const Lowering& n);
PreparedKernel lower_moments(const Lowering& n);

inline bool suits_libraries(DType dtype) { return dtype == DType::kF32 || is_half(dtype); }

}  // namespace gradloom::cuda
