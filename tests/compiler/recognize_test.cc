// Each composite is found in its pieces, and not in pieces that differ in one place.
#include "compiler/pass_check.h"
#include "support/tuned.h"

namespace gradloom::test {
namespace {

using Changes = std::vector<std::pair<std::string, std::string>>;

void expect_composite(const std::string& inputs, const std::string& pieces, const std::string& whole,
                      const Changes& spoilers) {
  expect_rewrite("recognize", inputs, pieces, whole);
  for (const auto& [from, to] : spoilers) {
    expect_no_rewrite("recognize", inputs, std::string(pieces).replace(pieces.find(from), from.size(), to));
  }
}

constexpr const char* kSquares = "%x: f32[3,3], %w: f32[3,3]";

TEST(Recognize, Gelu) {
  expect_composite(kSquares, R"(
      %root = constant() {value=f32[3,3]{1.4142135}} %one = constant() {value=f32[3,3]{1}}
      %half = constant() {value=f32[3,3]{0.5}}
      %z = div(%x, %root) %e = erf(%z) %gate = add(%e, %one) %p = mul(%x, %gate) %y = mul(%p, %half) return %y)",
                   "%y = gelu(%x) return %y",
                   {{"1.4142135", "1.41"}, {"0.5", "0.6"}, {"div(%x", "div(%w"}, {"erf", "tanh"}});
}

TEST(Recognize, GeluByTanh) {
  expect_composite(kSquares, R"(
      %a = constant() {value=f32[3,3]{0.044715}} %b = constant() {value=f32[3,3]{0.7978846}}
      %one = constant() {value=f32[3,3]{1}} %half = constant() {value=f32[3,3]{0.5}}
      %x2 = mul(%x, %x) %x3 = mul(%x2, %x) %c = mul(%a, %x3) %s = add(%x, %c) %z = mul(%s, %b) %t = tanh(%z)
      %gate = add(%one, %t) %h = mul(%half, %x) %y = mul(%h, %gate) return %y)",
                   "%y = gelu_tanh(%x) return %y", {{"0.044715", "0.045"}, {"mul(%x2, %x)", "mul(%x2, %x2)"}});
}

constexpr const char* kOverRootMeanSquare = R"(
    %n = constant() {value=f32[3]{3}} %epsilon = constant() {value=f32[3]{0.25}}
    %q = mul(%d, %d) %s = reduce_sum(%q) {axes=[1]} %m = div(%s, %n) %v = add(%m, %epsilon) %r = sqrt(%v)
    %roots = broadcast(%r) {shape=[3,3], axes=[1]} %y = div(%d, %roots) )";

TEST(Recognize, RmsNorm) {
  expect_composite("%d: f32[3,3], %w: f32[3,3]", std::string(kOverRootMeanSquare) + "return %y",
                   "%c = constant() {value=f32[]{1}} %ones = broadcast(%c) {shape=[3], axes=[0]} %y = rms_norm(%d, "
                   "%ones) {epsilon=0.25} return %y",
                   {{"{3}", "{2}"},
                    {"{axes=[1]}", "{axes=[0]}"},
                    {", axes=[1]}", ", axes=[0]}"},
                    {"div(%d", "div(%w"},
                    {"{0.25}", "{1,2,3}"}});
}

TEST(Recognize, LayerNormWithItsScaleAndBias) {
  const std::string inputs = "%x: f32[3,3], %scale: f32[3], %bias: f32[3]";
  const std::string centre = R"(%count = constant() {value=f32[3]{3}} %sum = reduce_sum(%x) {axes=[1]}
      %mean = div(%sum, %count) %means = broadcast(%mean) {shape=[3,3], axes=[1]} %d = sub(%x, %means) )";
  const std::string affine = R"(%scales = broadcast(%scale) {shape=[3,3], axes=[0]} %scaled = mul(%y, %scales)
      %biases = broadcast(%bias) {shape=[3,3], axes=[0]} %z = add(%scaled, %biases) return %z)";
  expect_rewrite("recognize", inputs, centre + kOverRootMeanSquare + affine,
                 "%y = layer_norm(%x, %scale, %bias) {epsilon=0.25} return %y");
  // A scale after a bias would scale the bias too.
  expect_no_rewrite("recognize", inputs,
                    "%ones = constant() {value=f32[3]{1}} %y = layer_norm(%x, %ones, %bias) {epsilon=0.25} " + affine);
}

TEST(Recognize, SoftmaxAndItsLogarithm) {
  expect_composite(kSquares, R"(%e = exp(%x) %s = reduce_sum(%e) {axes=[1]} %b = broadcast(%s) {shape=[3,3], axes=[1]}
                                %p = div(%e, %b) %y = log(%p) return %y)",
                   "%y = log_softmax(%x) return %y",
                   {{"sum(%e", "sum(%w"}, {"{axes=[1]}", "{axes=[0]}"}, {", axes=[1]}", ", axes=[0]}"}});
}

TEST(Recognize, Attention) {
  expect_composite("%q: f32[1,2,3,3], %k: f32[1,2,3,3], %v: f32[1,2,3,3], %mask: f32[1,2,3,3]", R"(
      %c = constant() {value=f32[1,2,3,3]{2}} %s = matmul(%q, %k) {transpose_a=0, transpose_b=1} %d = div(%s, %c)
      %m = add(%mask, %d) %p = softmax(%m) %y = matmul(%p, %v) {transpose_a=0, transpose_b=0} return %y)",
                   R"(
      %a = transpose(%q) {permutation=[0,2,1,3]} %b = transpose(%k) {permutation=[0,2,1,3]}
      %c = transpose(%v) {permutation=[0,2,1,3]} %h = attention(%a, %b, %c, %mask) {guard=1, scale=0.5}
      %y = transpose(%h) {permutation=[0,2,1,3]} return %y)",
                   {{"div(%s, %c)", "div(%c, %s)"}, {"add(", "mul("}, {"%v) {transpose_a=0", "%v) {transpose_a=1"}});
}

// The mask hides all the keys of the second query, whose NaNs the guard turns into zeros.
TEST(Recognize, AttentionMaskedBySelectionAndGuardedAgainstNan) {
  for (const char* masking :
       {"{1,0,1,0,0,0,0,1,1}} %b = broadcast(%mask) {shape=[2,3,3], axes=[0]} %m = select(%b, %s, %low)",
        "{0,1,0,1,1,1,1,0,0}} %b = broadcast(%mask) {shape=[2,3,3], axes=[0]} %m = select(%b, %low, %s)"}) {
    const Graph pieces = parse(std::string(R"(graph(%q: f32[2,3,3], %k: f32[2,3,3], %v: f32[2,3,3]) {
        %low = constant() {value=f32[2,3,3]{-inf}} %zero = constant() {value=f32[2,3,3]{0}}
        %s = matmul(%q, %k) {transpose_a=1, transpose_b=0} %mask = constant() {value=bool[3,3])") +
                               masking + R"(
        %p = softmax(%m) %same = equal(%p, %p) %nan = not(%same) %guarded = select(%nan, %zero, %p)
        %y = matmul(%guarded, %v) {transpose_a=0, transpose_b=1} return %y })");
    EXPECT_THAT(to_text(recognize_composites(pieces)), testing::HasSubstr("attention("));
    std::mt19937 random(1);
    const Tensors inputs = random_inputs(pieces, random);
    EXPECT_TRUE(all_close(run_tuned(pieces, inputs), exact_outputs(pieces, inputs), 1e-5, 1e-6));
  }
}

}  // namespace
}  // namespace gradloom::test
