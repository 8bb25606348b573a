#include "backends/cuda/codegen/reduction.h"
#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/lower/lowering.h"

namespace gradloom::cuda {
namespace {

// A reduction of [batch * rows, depth, columns].
constexpr const char* kTerm = R"(
      const Index matrix = outer / kRows, row = outer % kRows;
      const $type left = a[kTransposeA ? (matrix * kLength + along) * kRows + row : outer * kLength + along];
      const $type right = b[kTransposeB ? (matrix * kInner + inner) * kLength + along
                                        : (matrix * kLength + along) * kInner + inner];
      add0(0, $product);)";

Product product_of(const Lowering& n) {
  using enum Product::Addend;
  const int64_t rank = n.result.rank();
  const bool transpose_a = n.attributes[attr::kTransposeA];
  return {
      .batch = element_count(n.result.shape, 0, rank - 2),
      .rows = n.result.shape[rank - 2],
      .columns = n.result.shape[rank - 1],
      .depth = n[0].shape[rank - (transpose_a ? 2 : 1)],
      .transpose_a = transpose_a,
      .transpose_b = n.attributes[attr::kTransposeB],
      .addend = n.operands.size() == 2 ? kNone : (n[2].rank() == 1 ? kRow : kMatrix),
      .factors = n[0].dtype,
      .result = n.result.dtype,
      .allows_tf32 = n.allows_tf32,
  };
}

void launch_plain_product(Sequence& sequence, const Product& product, const ArrayList& operands, const Array& result) {
  const DType dtype = arithmetic_type(product.factors);
  Code code = {
      .parameters = {{"a", operands[0]}, {"b", operands[1]}, {"c", result}},
      .sizes = {{"kRows", product.rows},
                {"kTransposeA", product.transpose_a ? 1 : 0},
                {"kTransposeB", product.transpose_b ? 1 : 0}},
      .body = substitute(kTerm, {{"$type", strf("{}", dtype)},
                                 {"$product", expression(ScalarOp::kMul, dtype, dtype, {"left", "right"})}}),
  };
  std::string value = "total";
  if (product.addend != Product::Addend::kNone) {
    code.parameters.push_back({"addend", operands[2]});
    value = expression(ScalarOp::kAdd, dtype, dtype, {value, strf("addend[at % {}]", operands[2].size())});
  }
  launch_reduction(sequence, code, {product.batch * product.rows, product.depth, product.columns},
                   {Total::of(ScalarOp::kAdd, dtype, strf("c[at] = c_t({});", value))});
}

}  // namespace

PreparedKernel lower_matmul(const Lowering& n) {
  const Product product = product_of(n);
  ArrayList operands = n.operands;
  if (product.addend != Product::Addend::kNone) operands[2] = converted(n.sequence, operands[2], product.result);
  const std::vector<InPlace> in_place(product.addend == Product::Addend::kMatrix ? 1 : 0, {0, 2});
  if (const auto library = suits_libraries(product.factors) ? n.sequence.driver().prepare(product) : std::nullopt) {
    n.sequence.add(*library, chain(operands, n.results));
    return n.sequence.finish(in_place);
  }
  launch_plain_product(n.sequence, product, operands, n.result);
  return n.sequence.finish(in_place, strf("plain sums on {}", product.factors));
}

}  // namespace gradloom::cuda
