// What one kernel does, as a value that needs no graph. Back ends make their kernels from this alone, and plans,
// profiles and forecasts print and price it.
#pragma once

#include "ir/op.h"

namespace gradloom {

struct KernelSpec {
  // A node with 16-bit storage gives its core's operator, with the types that are stored: see ops/storage.h.
  static KernelSpec of(const Graph& graph, const Node& node);

  const Op* op = nullptr;
  Attributes attributes;
  Types operands;
  Types results;
  Regions regions;
  std::vector<Tensor> constants;  // those operands that are known before the step runs
  Origin origin;
  double flops = 0;
  double traffic = 0;  // the bytes that it reads and writes

  bool is(const Op& other) const { return op == &other; }
  const Type& operator[](size_t operand) const { return operands[operand]; }
  const Type& result() const { return results[0]; }

  // Whether its region's kernels run as one: in bands, or joined.
  bool is_compound() const;
  // People know a result by the kernel that made it, and by its own rows, not by its bands.
  const Origin& maker_of(size_t result) const;
  Type whole_type(size_t result) const;

  // The operator's name, and for a fused kernel the arithmetic in it, as in "fused(add max)".
  std::string name() const;
  // A fused kernel's region, or else a graph of this operator alone.
  Region as_region() const;
};

// As in "matmul(f32[64,784], f32[784,10]) {transpose_a=0, transpose_b=0} -> f32[64,10]".
std::string to_string(const KernelSpec& spec);

}  // namespace gradloom
