#include "compiler/pass_check.h"

namespace gradloom::test {
namespace {

constexpr const char* kX = "%x: f32[2,3]";
constexpr const char* kXW = "%x: f32[2,3], %w: f32[2,3]";
const std::string kTransposed = "%t = transpose(%x) {permutation=[1,0]} ";

std::string with_number(double number, const std::string& nodes) {
  return strf("%c = constant() {{value=f32[2,3]{{{}}}}} {}", number, nodes);
}

TEST(Simplify, DropsIdentities) {
  for (const std::string& nodes : {
           with_number(0, "%y = add(%c, %x)"),
           with_number(0, "%y = sub(%x, %c)"),
           with_number(1, "%y = mul(%x, %c)"),
           with_number(1, "%y = div(%x, %c)"),
           std::string("%n = neg(%x) %y = neg(%n)"),
           std::string("%r = reshape(%x) {shape=[6]} %y = reshape(%r) {shape=[2,3]}"),
           kTransposed + "%y = transpose(%t) {permutation=[1,0]}",
       }) {
    expect_rewrite("simplify", kX, nodes + " return %y", "return %x");
  }
}

TEST(Simplify, LeavesLessWork) {
  expect_rewrite("simplify", kX, with_number(2, "%y = pow(%x, %c) return %y"), "%y = mul(%x, %x) return %y");
  expect_rewrite("simplify", "%x: f32[1,3]", kTransposed + "return %t", "%t = reshape(%x) {shape=[3,1]} return %t");
  expect_rewrite("simplify", kXW, kTransposed + "%y = matmul(%t, %w) {transpose_a=0, transpose_b=0} return %y",
                 "%y = matmul(%x, %w) {transpose_a=1, transpose_b=0} return %y");
  expect_rewrite("simplify", kX, "%b = broadcast(%x) {shape=[2,4,3], axes=[1]} %y = exp(%b) return %y",
                 "%e = exp(%x) %y = broadcast(%e) {shape=[2,4,3], axes=[1]} return %y");
  expect_rewrite("simplify", "%x: f32[2,3], %i: i64[2], %u: f32[2,3]",
                 with_number(0, "%s = scatter_add(%c, %i, %u) {axis=0} %y = add(%s, %x) return %y"),
                 "%y = scatter_add(%x, %i, %u) {axis=0} return %y");
}

TEST(Simplify, TakesASliceFromItsPartOfAConcatenation) {
  const std::string inputs = "%a: f32[3], %b: f32[4]";
  const std::string joined = "%c = concat(%a, %b) {axis=0} ";
  expect_rewrite("simplify", inputs, joined + "%y = slice(%c) {shape=[2], starts=[6], steps=[-2]} return %y",
                 "%y = slice(%b) {shape=[2], starts=[3], steps=[-2]} return %y");
  expect_no_rewrite("simplify", inputs, joined + "%y = slice(%c) {shape=[2], starts=[2], steps=[1]} return %y");
}

TEST(Simplify, HasAConvolutionPadForItself) {
  const std::string inputs = "%x: f32[2,5,3], %w: f32[4,3,3]";
  const auto conv_of = [](const char* x, int before, int after) {
    return strf(
        "%y = conv({}, %w) {{groups=1, size=[3], strides=[2], dilations=[1], pads_begin=[{}], pads_end=[{}]}} return "
        "%y",
        x, before, after);
  };
  const auto padded_with = [&](int fill) {
    return strf(
               "%f = constant() {{value=f32[]{{{}}}}} %p = pad(%x, %f) {{shape=[2,8,3], starts=[0,1,0], "
               "steps=[1,1,1]}} ",
               fill) +
           conv_of("%p", 1, 0);
  };
  expect_rewrite("simplify", inputs, padded_with(0), conv_of("%x", 2, 2));
  expect_no_rewrite("simplify", inputs, padded_with(1));
}

TEST(Widen, KeepsSixteenBitsOnlyAtTheEdges) {
  expect_rewrite("widen", "%x: f16[3]", "%n = neg(%x) %y = abs(%n) return %y",
                 "%w = convert(%x) {to=f32} %n = neg(%w) %a = abs(%n) %y = convert(%a) {to=f16} return %y");
}

TEST(JoinPads, ConcatenatesPartsThatTileAnAxis) {
  const auto sum_with_second_at = [](int start) {
    return strf(
        "%z = constant() {{value=f32[]{{0}}}} %p = pad(%a, %z) {{shape=[2,3], starts=[0,0], steps=[1,1]}} "
        "%q = pad(%b, %z) {{shape=[2,3], starts=[0,{}], steps=[1,1]}} %y = add(%q, %p) return %y",
        start);
  };
  expect_rewrite("join-pads", "%a: f32[2,2], %b: f32[2,1]", sum_with_second_at(2),
                 "%y = concat(%a, %b) {axis=1} return %y");
  expect_no_rewrite("join-pads", "%a: f32[2,2], %b: f32[2,1]", sum_with_second_at(1));
}

TEST(Hoist, MovesInvariantsAndSumsOfProductsOutOfAScan) {
  expect_rewrite("hoist", "%s: f32[2,2], %x: f32[3,4,2], %w: f32[4,2]",
                 R"(%y = scan(%s, %x, %w) {carried=1, scanned=1, length=3, reverse=0}
                      graph(%sum: f32[2,2], %row: f32[4,2], %v: f32[4,2]) {
                        %e = exp(%v)  %b = mul(%row, %e)  %p = matmul(%row, %b) {transpose_a=1, transpose_b=0}
                        %next = add(%sum, %p)  return %next }
                    return %y)",
                 R"(%outside = exp(%w)
                    %same, %rows, %bs = scan(%s, %x, %w, %outside) {carried=1, scanned=1, length=3, reverse=0}
                      graph(%sum: f32[2,2], %row: f32[4,2], %v: f32[4,2], %e: f32[4,2]) {
                        %b = mul(%row, %e)  return %sum, %row, %b }
                    %left = reshape(%x) {shape=[12,2]}  %right = reshape(%bs) {shape=[12,2]}
                    %p = matmul(%left, %right) {transpose_a=1, transpose_b=0}  %y = add(%s, %p)  return %y)");
}

TEST(Simplify, KeepsWhatOnlyLooksLikeAnIdentity) {
  // Zero times infinity is NaN.
  expect_no_rewrite("simplify", kX, with_number(0, "%y = mul(%x, %c) return %y"));
  expect_no_rewrite("simplify", kX, with_number(0, "%y = sub(%c, %x) return %y"));
  expect_no_rewrite("simplify", kX, with_number(1, "%y = div(%c, %x) return %y"));
  expect_no_rewrite("simplify", kX, "%h = convert(%x) {to=f16} %y = convert(%h) {to=f32} return %y");
  expect_no_rewrite("simplify", "%x: i32[2]", "%c = constant() {value=i32[2]{1}} %y = and(%x, %c) return %y");
  expect_no_rewrite("simplify", "%x: i32[2]", "%c = constant() {value=i32[2]{-1}} %y = pow(%x, %c) return %y");
}

TEST(FoldConstants, FoldsWhatIsKnownAndSmall) {
  expect_rewrite("fold-constants", kX, "%i = iota() {shape=[3]} %y = mul(%i, %i) return %y",
                 "%y = constant() {value=i64[3]{0,1,4}} return %y");
  expect_rewrite("fold-constants", kX, with_number(2, "%y = neg(%c) return %y"),
                 "%c = constant() {value=f32[]{-2}} %y = broadcast(%c) {shape=[2,3], axes=[0,1]} return %y");
  expect_no_rewrite("fold-constants", kX, with_number(2, "%y = mul(%x, %c) return %y"));
  expect_no_rewrite("fold-constants", kX, "%i = iota() {shape=[1048577]} return %i");
}

TEST(Cse, MergesEqualNodes) {
  expect_rewrite("cse", kX, "%a = exp(%x) %b = exp(%x) role=backward %y = add(%a, %b) role=backward return %y",
                 "%a = exp(%x) %y = add(%a, %a) role=backward return %y");
  for (const std::string nodes : {
           "%a = sub(%x, %w) %b = sub(%w, %x)",
           "%a = cum_sum(%x) {axis=0} %b = cum_sum(%x) {axis=1}",
           "%a = constant() {value=f32[]{0}} %b = constant() {value=f32[]{-0}}",
           "%a = constant() {value=f32[]{0}} %b = constant() {value=i32[]{0}}",
           "%a = constant() {value=i64[5]{0,0,0,0,1}} %b = constant() {value=i64[5]{0,0,0,0,2}}",
           "%a = exp(%x) %b = exp(%x) role=recompute",
           "%a = exp(%x) role=backward %b = exp(%x)",
           "%a = exp(%x) %b = exp(%x) placement=1",
       }) {
    expect_no_rewrite("cse", kXW, nodes + " return %a, %b");
  }
}

TEST(DeadCode, PrunesThroughRegions) {
  expect_rewrite("dead-code", kXW, "%a = exp(%w) %y = neg(%x) return %y", "%y = neg(%x) return %y");
  const std::string three = "%x: f32[], %w: f32[], %v: f32[]";
  // %b is no result, but it feeds %a in the next iteration.
  expect_rewrite("dead-code", three,
                 R"(%a, %b, %c, %stack = scan(%x, %w, %v) {carried=3, scanned=0, length=2, reverse=0}
                      graph(%a: f32[], %b: f32[], %c: f32[]) { %s = add(%a, %b) %n = neg(%c) return %s, %b, %n, %c }
                    return %a)",
                 R"(%a, %b = scan(%x, %w) {carried=2, scanned=0, length=2, reverse=0}
                      graph(%a: f32[], %b: f32[]) { %s = add(%a, %b) return %s, %b }
                    return %a)");
  // The condition alone reads %b.
  expect_no_rewrite("dead-code", three, R"(%go = less(%x, %w)
      %a, %b = while(%go, %x, %w) graph(%a: f32[], %b: f32[]) { %go = less(%b, %b) %n = neg(%a) return %go, %n, %b }
      return %a)");
}

TEST(Inline, OpensCallsAtEveryDepth) {
  expect_rewrite("inline", kX, R"(%y = call(%x) {recompute=0} graph(%a: f32[2,3]) {
                                    %b = call(%a) {recompute=0} graph(%c: f32[2,3]) { %d = exp(%c) source="e" return %d }
                                    return %b }
                                  return %y)",
                 R"(%y = exp(%x) source="e" return %y)");
  expect_no_rewrite("inline", kX, "%y = fused(%x) graph(%a: f32[2,3]) { %b = exp(%a) return %b } return %y");
}

TEST(Inline, MovesARegionToItsCallsPartOfTheStep) {
  expect_rewrite("inline", kX,
                 "%y = call(%x) {recompute=0} role=recompute graph(%a: f32[2,3]) { %b = exp(%a) return %b } return %y",
                 "%y = exp(%x) role=recompute return %y");
}

TEST(Layout, SinksATransposeUntilItMeetsItsInverse) {
  expect_rewrite("layout", kX, kTransposed + "%r = relu(%t) %y = transpose(%r) {permutation=[1,0]} return %y",
                 "%y = relu(%x) return %y");
  expect_rewrite("layout", kX, kTransposed + "%y = reduce_sum(%t) {axes=[0]} return %y",
                 "%y = reduce_sum(%x) {axes=[1]} return %y");
  expect_rewrite("layout", "%x: f32[2,3,4]",
                 "%t = transpose(%x) {permutation=[2,0,1]} %y = reshape(%t) {shape=[4,6]} return %y",
                 "%r = reshape(%x) {shape=[6,4]} %y = transpose(%r) {permutation=[1,0]} return %y");
  expect_no_rewrite("layout", kX, kTransposed + "%y = reshape(%t) {shape=[6]} return %y");
  expect_no_rewrite("layout", kX, kTransposed + "%y = softmax(%t) return %y");
}

TEST(Legalize, NarrowsWhatABackEndRuns) {
  expect_rewrite("legalize", kX, "%y = stop_gradient(%x) return %y", "return %x");
  expect_rewrite("legalize", "%x: f32[2,3,4]", "%y = reduce_max(%x) {axes=[0,2]} return %y",
                 "%r = reduce_max(%x) {axes=[2]} %y = reduce_max(%r) {axes=[0]} return %y");
  expect_rewrite("legalize", "%x: f16[3]", "%y = reduce_sum(%x) {axes=[0]} return %y",
                 "%w = convert(%x) {to=f32} %s = reduce_sum(%w) {axes=[0]} %y = convert(%s) {to=f16} return %y");
  expect_rewrite("legalize", "%x: f32[0]", "%e = exp(%x) %y = reduce_prod(%e) {axes=[0]} return %e, %y",
                 "%e = constant() {value=f32[0]{}} %y = constant() {value=f32[]{1}} return %e, %y");
  expect_no_rewrite("legalize", "%x: f16[3]", "%y = exp(%x) return %y");
}

TEST(FuseBias, TakesOnlyARowAddedToAProductWithNoOtherUse) {
  const std::string inputs = "%x: f32[3,3], %b: f32[3]";
  const auto biased = [](int repeated_axis) {
    return strf(
        "%p = matmul(%x, %x) {{transpose_a=0, transpose_b=0}} %s = broadcast(%b) {{shape=[3,3], axes=[{}]}} %y = "
        "add(%s, %p)",
        repeated_axis);
  };
  expect_rewrite("fuse-addends", inputs, biased(0) + " return %y",
                 "%y = matmul(%x, %x, %b) {transpose_a=0, transpose_b=0} return %y");
  expect_no_rewrite("fuse-addends", inputs, biased(1) + " return %y");
  expect_no_rewrite("fuse-addends", inputs, biased(0) + " return %y, %p");
}

const std::string kPacking = "bits=4, columns=4, block=[1,4]";

TEST(FuseDequantize, GivesEachProductTheCodes) {
  const std::string inputs = "%x: f32[2,4], %q: u8[3,2], %h: f16[3,1], %b: f32[3]";
  const std::string weight = "%s = convert(%h) {to=f32} %w = dequantize(%q, %s) {" + kPacking + "} ";
  expect_rewrite("fuse-dequantize", inputs,
                 weight +
                     "%t = transpose(%w) {permutation=[1,0]} %y = matmul(%x, %t, %b) {transpose_a=0, transpose_b=0} "
                     "%d = matmul(%y, %w) {transpose_a=0, transpose_b=0} role=backward return %d",
                 "%y = quantized_matmul(%x, %q, %h, %b) {has_zeros=0, transpose_b=1, " + kPacking +
                     "} %d = quantized_matmul(%y, %q, %h) {has_zeros=0, transpose_b=0, " + kPacking +
                     "} role=backward return %d");
  expect_no_rewrite("fuse-dequantize", inputs, weight + "%y = matmul(%w, %x) {transpose_a=0, transpose_b=1} return %y");
}

TEST(FoldConstants, CopiesNoQuantizedWeight) {
  expect_no_rewrite("fold-constants", kX,
                    "%q = constant() {value=u8[2,2]{1,2,3,4}} %h = constant() {value=f16[2,1]{1,2}} "
                    "%s = convert(%h) {to=f32} %w = dequantize(%q, %s) {" +
                        kPacking + "} return %w");
}

TEST(Widen, ConvertsOnlyTheRowsThatAreGathered) {
  const std::string rows = "%i = iota() {shape=[2]} %r = gather(%x, %i) {axis=0} %y = convert(%r) {to=f32} return %y";
  expect_no_rewrite("widen", "%x: f16[9,3]", rows);
}

TEST(Fuse, GroupsAChainWithItsViewsAndItsReduction) {
  expect_rewrite("fuse", kX, kTransposed + "%e = exp(%t) %y = reduce_sum(%e) {axes=[1]} return %y, %e",
                 "%e, %y = fused(%x) graph(%x: f32[2,3]) {" + kTransposed +
                     "%e = exp(%t) %y = reduce_sum(%e) {axes=[1]} return %e, %y } return %y, %e");
}

TEST(Fuse, EndsAGroupWhereItsResultIsNeededWhole) {
  const std::string first = "%e = fused(%x) graph(%x: f32[3,3]) { %e = exp(%x) return %e } ";
  expect_rewrite("fuse", "%x: f32[3,3]", "%e = exp(%x) %s = softmax(%e) %y = add(%e, %s) return %y",
                 first +
                     "%s = softmax(%e) %y = fused(%e, %s) graph(%e: f32[3,3], %s: f32[3,3]) { %y = add(%e, %s) return "
                     "%y } return %y");
  const std::string symmetric = "%t = transpose(%e) {permutation=[1,0]} %y = add(%e, %t) return %y";
  expect_rewrite("fuse", "%x: f32[3,3]", "%e = exp(%x) " + symmetric,
                 first + "%y = fused(%e) graph(%e: f32[3,3]) {" + symmetric + "} return %y");
}

TEST(Simplify, AttentionSharesTheHeadsThatAnExporterRepeats) {
  const auto repeating = [](const std::string& axis, const std::string& shape) {
    return "%b = broadcast(%k) {axes=[" + axis + "], shape=" + shape + "} %r = reshape(%b) {shape=[1,5,6,4]} " +
           "%y = attention(%q, %r, %r) {scale=0.5} return %y";
  };
  const std::string inputs = "%q: f32[1,5,6,4], %k: f32[1,5,2,4]";
  expect_rewrite("simplify", inputs, repeating("3", "[1,5,2,3,4]"), "%y = attention(%q, %k, %k) {scale=0.5} return %y");
  expect_rewrite("simplify", inputs, repeating("2", "[1,5,3,2,4]"), repeating("2", "[1,5,3,2,4]"));
}

}  // namespace
}  // namespace gradloom::test
