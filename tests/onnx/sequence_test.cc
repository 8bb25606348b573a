#include "runs.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;

TEST(Sequence, InsertsErasesAndPassesGradients) {
  const ImportedCase imported = import_nodes(16, R"(
    none = SequenceEmpty()
    one = SequenceInsert(none, a)
    two = SequenceInsert(one, b, c)
    three = SequenceInsert(two, b)
    four = SequenceInsert(three, a)
    same = Identity(four)
    rest = SequenceErase(same)
    y = ConcatFromSequence<axis = 0>(rest))",
                                             {floats({1}, {1}), floats({2}, {2, 3}), integers({}, {-1})});
  EXPECT_TRUE(gives(imported, {floats({5}, {2, 3, 1, 2, 3})}));
  EXPECT_TRUE(has_gradients(imported, {floats({1}, {1}), floats({2}, {2, 2})}));
}

TEST(Sequence, RefusesAPositionOutOfRange) {
  const Tensors inputs = {floats({}, {1}), integers({}, {1})};
  EXPECT_THAT(failure_of_nodes(11, "s = SequenceConstruct(a) y = SequenceAt(s, b)", inputs), HasSubstr("out of range"));
  EXPECT_THAT(failure_of_nodes(11, "s = SequenceEmpty() t = SequenceErase(s) y = SequenceLength(t)", inputs),
              HasSubstr("out of range"));
}

TEST(SequenceMap, GivesEachElementTheSameTensors) {
  const ImportedCase imported = import_nodes(17, R"(
    s = SequenceConstruct(a, b)
    t = SequenceMap(s, c) <body = scale (float x, float w) => (float z) { z = Mul(x, w) }>
    y = ConcatFromSequence<axis = 0>(t))",
                                             {floats({1}, {1}), floats({2}, {2, 3}), floats({}, {10})});
  EXPECT_TRUE(gives(imported, {floats({3}, {10, 20, 30})}));
  EXPECT_TRUE(has_gradients(imported, {floats({1}, {10}), floats({2}, {10, 10}), floats({}, {6})}));
}

TEST(Optional, HoldsAnElementOrNothing) {
  const Tensors x = {floats({}, {4})};
  EXPECT_TRUE(gives(import_nodes(18, "o = Optional(a) p = Identity(o) y = OptionalGetElement(p)", x), x));
  EXPECT_TRUE(gives(import_nodes(18, "o = Optional() y = OptionalHasElement(o)", x), {filled({DType::kBool, {}}, 0)}));
  EXPECT_THAT(failure_of_nodes(18, "o = Optional() y = OptionalGetElement(o)", x), HasSubstr("empty"));
}

}  // namespace
}  // namespace gradloom::test
