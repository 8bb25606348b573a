#include "backends/cuda/codegen/reduction.h"
#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/lower/lowering.h"
#include "plan/formula.h"

namespace gradloom::cuda {
namespace {

// A reduction of [batch * rows, depth, columns].
constexpr const char* kTerm = R"(
      const Index matrix = outer / kRows, row = outer % kRows;
      const $type left = a[kTransposeA ? (matrix * kLength + along) * kRows + row : outer * kLength + along];
      const $type right = b[kTransposeB ? (matrix * kInner + inner) * kLength + along
                                        : (matrix * kLength + along) * kInner + inner];
      add0(0, $product);)";

using Epilogue = Product::Epilogue;

// Of multiply-adds. Below it, no kernel is much faster than another.
constexpr double kLargeProduct = 1 << 24;

Product product_of(const Types& operands, const Type& result, bool transpose_a, bool transpose_b, bool allows_tf32) {
  using enum Product::Addend;
  const int64_t rank = result.rank();
  return {
      .batch = element_count(result.shape, 0, rank - 2),
      .rows = result.shape[rank - 2],
      .columns = result.shape[rank - 1],
      .depth = operands[0].shape[rank - (transpose_a ? 2 : 1)],
      .transpose_a = transpose_a,
      .transpose_b = transpose_b,
      .addend = operands.size() == 2 ? kNone : (operands[2].rank() == 1 ? kRow : kMatrix),
      .factors = operands[0].dtype,
      .result = result.dtype,
      .allows_tf32 = allows_tf32,
  };
}

// Of a joined node's region.
Product product_in(const Graph& region, bool allows_tf32) {
  const KernelSpec n = KernelSpec::of(region, region.nodes[0]);
  return product_of(n.operands, n.result(), n.attributes[attr::kTransposeA], n.attributes[attr::kTransposeB],
                    allows_tf32);
}

bool has_odd_rows(const Product& p, const ArrayList& arrays) {
  const auto is_odd = [](const Array& array) { return array.shape.back() * size_of(array.dtype) % 16 != 0; };
  return is_half(p.factors) && p.batch == 1 &&
         static_cast<double>(p.rows * p.columns) * static_cast<double>(p.depth) >= kLargeProduct &&
         std::ranges::any_of(arrays, is_odd);
}

// The one step of a formula that is neither a conversion nor a load of the whole operand in order. Nothing if there are
// several, or another load. A formula that only converts gives kConvert.
std::optional<ScalarOp> only_arithmetic(const Formula& formula) {
  std::optional<ScalarOp> found = ScalarOp::kConvert;
  for (const Formula::Step& step : formula.steps) {
    if (step.kind == Formula::Step::Kind::kCompute && step.op == ScalarOp::kConvert && is_float(step.dtype)) continue;
    if (step.kind == Formula::Step::Kind::kLoad && step.view.collapsed().strides == Ints{1}) continue;
    if (step.kind != Formula::Step::Kind::kCompute || found != ScalarOp::kConvert) return {};
    found = step.op;
  }
  return found;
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

PreparedKernel finish_product(const Lowering& n, ArrayList operands, bool transpose_a, bool transpose_b) {
  const Product product =
      product_of({operands.begin(), operands.end()}, n.result, transpose_a, transpose_b, n.allows_tf32);
  if (product.addend != Product::Addend::kNone) operands[2] = converted(n.sequence, operands[2], product.result);
  const std::vector<InPlace> in_place(product.addend == Product::Addend::kMatrix ? 1 : 0,
                                      {0, static_cast<int>(n.operands.size()) - 1});
  const ArrayList arrays = chain(operands, n.results);
  if (const auto library = suits_libraries(product.factors) ? n.tuner.choose(product, arrays) : std::nullopt) {
    n.sequence.add(*library, arrays);
    return n.sequence.finish(in_place, has_odd_rows(product, arrays) ? "its rows are no multiple of 16 bytes" : "");
  }
  launch_plain_product(n.sequence, product, operands, n.result);
  return n.sequence.finish(in_place, strf("plain sums on {}", product.factors));
}

PreparedKernel lower_matmul(const Lowering& n) {
  return finish_product(n, n.operands, n.attributes[attr::kTransposeA], n.attributes[attr::kTransposeB]);
}

Epilogue epilogue_of(const Graph& region) {
  const Product p = product_in(region, false);
  const Node& reader = region.nodes.back();
  const Formula formula = formula_of(*reader.regions[0]);
  const std::optional<ScalarOp> op = only_arithmetic(formula);
  const Type& result = region.type(reader.results[0]);
  if (!suits_libraries(p.factors) || p.batch > 1 || formula.results.size() > 1 || result.dtype != p.result ||
      formula.size != region.type(reader.operands[0]).size()) {
    return Epilogue::kNone;
  }
  const Node* maker = region.producer(reader.operands[0]);
  const ValueId read = maker != nullptr && maker->is(op::kReshape) ? maker->operands[0] : reader.operands[0];
  if (region.producer(read) != nullptr) {
    const bool keeps_argument = region.outputs.size() > 1;
    if (formula.fold || p.addend == Product::Addend::kMatrix) return Epilogue::kNone;
    if (op == ScalarOp::kRelu && !keeps_argument) return Epilogue::kRelu;
    // The library's tanh is as good as 16 bits, and no better.
    if (op != ScalarOp::kGeluTanh || !is_half(p.result)) return Epilogue::kNone;
    return keeps_argument ? Epilogue::kGeluAndArgument : Epilogue::kGelu;
  }
  const bool is_of_a = read == region.inputs[0];
  const bool has_depth_first = is_of_a ? p.transpose_a : !p.transpose_b;
  const bool sums_depth = op == ScalarOp::kConvert && formula.results[0].reduction == ScalarOp::kAdd &&
                          formula.fold == Fold{1, p.depth, is_of_a ? p.rows : p.columns};
  if (!has_depth_first || !sums_depth || p.addend == Product::Addend::kRow || p.result != DType::kF32)
    return Epilogue::kNone;
  return is_of_a ? Epilogue::kSumsOfA : Epilogue::kSumsOfB;
}

PreparedKernel lower_with_epilogue(const Lowering& n) {
  const Graph& region = *n.spec.regions[0];
  Product product = product_in(region, n.allows_tf32);
  product.epilogue = epilogue_of(region);
  ArrayList operands = n.operands, results = n.results;
  if (product.addend != Product::Addend::kNone) operands[2] = converted(n.sequence, operands[2], product.result);
  if (product.epilogue >= Epilogue::kSumsOfA) std::swap(results[0], results[1]);
  const std::optional<LibraryCall> library = n.tuner.choose(product, chain(operands, results));
  if (!library) return lower_planned(n, region);
  n.sequence.add(*library, chain(operands, results));
  return n.sequence.finish(std::vector<InPlace>(product.addend == Product::Addend::kMatrix ? 1 : 0, {1, 2}));
}

}  // namespace gradloom::cuda
