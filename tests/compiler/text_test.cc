#include "ir/text.h"

#include "ir/verify.h"
#include "ops/ops.h"
#include "support/checks.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kEveryFeature = R"(version 1
graph(%0 "x \22quoted\22\0a\5c é": f32[2], %1: bool[]) {
  %2 = constant() {value=f32[6]{0.1,-0,inf,nan,1e-45,3.4028235e+38}} : f32[6]
  %3 = constant() {value=u64[2]{0,18446744073709551615}} : u64[2] role=schedule
  %4 = constant() {value=f16[2,3]{0.099975586}} : f16[2,3]
  %5 = constant() {value=i8[0]{}} : i8[0]
  %6 = rms_norm(%0, %0) {epsilon=1.0} : f32[2] role=loss placement=3 source="/norm # 1"
  %7 = convert(%6) {to=bf16} : bf16[2] role=backward
  %8, %9 = if(%1, %0) : f32[2], f32[2]
    graph(%0: f32[2]) {
      %1 = reduce_sum(%0) {axes=[]} : f32[2]
      return %1, %0
    }
    graph(%0: f32[2]) {
      return %0, %0
    }
  return %2, %7, %9
}
)";

TEST(Text, ReadsBackExactly) { EXPECT_EQ(to_text(parse(kEveryFeature)), kEveryFeature); }

TEST(Text, RefusesBadTextByLine) {
  const std::pair<const char*, const char*> faults[] = {
      {"%y = nope(%x)", "expected an operator, found \"nope\""},
      {"%y = neg(%z)", "%z is not defined"},
      {"%x = neg(%x)", "%x is defined twice"},
      {"%y, %z = neg(%x)", "neg gives f32[2]"},
      {"%y = neg(%x) : f32[3]", "neg gives f32[2]"},
      {"%y = add(%x)", "add(f32[2]): expected at least 2 operands"},
      {"%y = not(%x)", "not(f32[2]): it is not defined on f32"},
      {"%y = reshape(%x)", "reshape(f32[2]): expected an attribute 'shape'"},
      {"%y = neg(%x) role=boss", "expected one of forward, loss"},
      {"%y = convert(%x) {to=f33}", "expected a number in range"},
      {"%y = constant() {value=u8[]{256}}", "expected a number in range"},
      {"%y = constant() {value=f32[3]{1,2}}", "f32[3] cannot hold 2 values"},
      {"%y = constant() {value=f32[1000000,1000000]{0}}", "the constant f32[1000000,1000000] is past the limit"},
      {"%y = call() {recompute=0} graph() { return %x }", "%x is not defined"},
      {"%y = neg(%x) source=\"open", "expected a string"},
  };
  for (const auto& [node, message] : faults) {
    const std::string text = strf("# a comment\ngraph(%x: f32[2]) {{\n  {}\n  return %x\n}}\n", node);
    EXPECT_THAT([&] { parse(text); }, ThrowsMessage<Error>(HasSubstr(strf("line 3: {}", message))));
  }
  EXPECT_THAT([] { parse("version 2 graph() { return }"); }, ThrowsMessage<Error>(HasSubstr("version 2")));
  std::string deep;
  for (int i = 0; i < 10000; ++i) deep += "graph() { %y = fused() ";
  EXPECT_THAT([&] { parse(deep); }, ThrowsMessage<Error>(HasSubstr("nested past the limit")));
}

TEST(Text, RefusesEveryTruncation) {
  for (size_t length = 0; length < kEveryFeature.rfind('}'); ++length)
    EXPECT_THAT([&] { parse(kEveryFeature.substr(0, length)); }, ThrowsMessage<Error>(HasSubstr("line "))) << length;
}

TEST(Verifier, NamesWhatIsBroken) {
  const Graph sound = parse("graph(%0: f32[2]) { %1 = exp(%0) %2 = add(%1, %0) return %2 }");
  verify(sound);
  const std::pair<void (*)(Graph&), const char*> faults[] = {
      {[](Graph& g) { g.nodes[0].operands[0] = 2; }, "node 0 (exp): %2 is used before it is defined"},
      {[](Graph& g) { g.outputs[0] = 7; }, "%7 is used before it is defined"},
      {[](Graph& g) { g.nodes[1].results[0] = 1; }, "node 1 (add): %1 is defined twice"},
      {[](Graph& g) { g.values[1].producer = 1; }, "%1 records another producer"},
      {[](Graph& g) { g.values[2].type.shape = {3}; }, "its results are f32[3], but its type rule gives f32[2]"},
      {[](Graph& g) { g.nodes[1].operands.pop_back(); }, "expected at least 2 operands"},
      {[](Graph& g) { g.nodes[0].origin.role = Role::kBackward; }, "belongs to a later part of the step"},
      {[](Graph& g) { g.input_names.clear(); }, "differ in number"},
  };
  for (const auto& [damage, message] : faults) {
    Graph broken = sound;
    damage(broken);
    EXPECT_THAT([&] { verify(broken); }, ThrowsMessage<Error>(HasSubstr(message)));

    Graph caller = parse("graph(%x: f32[2]) { %y = fused(%x) graph(%x: f32[2]) { return %x } return %y }");
    caller.nodes[0].regions[0] = make_region(broken);
    EXPECT_THAT([&] { verify(caller); },
                ThrowsMessage<Error>(testing::AllOf(HasSubstr("(fused)"), HasSubstr(message))));
  }
}

}  // namespace
}  // namespace gradloom::test
