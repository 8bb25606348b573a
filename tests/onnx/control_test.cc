#include "ops/control.h"

#include "runs.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;

bool has_op(const ImportedCase& imported, const Op& op) {
  return std::ranges::any_of(imported.graph.nodes, [&](const Node& node) { return node.is(op); });
}

Tensor number(double value) { return floats({}, {value}); }
Tensor count(int64_t value) { return integers({}, {value}); }
Tensor truth(bool value) { return filled({DType::kBool, {}}, value ? 1 : 0); }

// Runs the same program on another value of an input, which shows that it was not specialised on it.
ImportedCase with_input(ImportedCase imported, size_t input, Tensor value) {
  imported.inputs[input] = std::move(value);
  return imported;
}

TEST(If, DifferentiatesTheBranchThatIsTaken) {
  const ImportedCase first = import_nodes(17, R"(y = If(a) <then_branch = t () => (float p) { p = Mul(b, c) },
                                                           else_branch = e () => (float q) { q = Mul(b, b) }>)",
                                          {truth(true), number(3), number(2)});
  EXPECT_TRUE(gives(first, {number(6)}));
  EXPECT_TRUE(has_gradients(first, {number(2), number(3)}));
  const ImportedCase second = with_input(first, 0, truth(false));
  EXPECT_TRUE(gives(second, {number(9)}));
  EXPECT_TRUE(has_gradients(second, {number(6), number(0)}));
}

TEST(If, TakesNoNaNFromTheOtherBranch) {
  const ImportedCase imported = import_nodes(17, R"(y = If(a) <then_branch = t () => (float p) { p = Sqrt(b) },
                                                              else_branch = e () => (float q) { q = Neg(b) }>)",
                                             {truth(false), number(-4)});
  EXPECT_TRUE(has_gradients(imported, {number(-1)}));
}

TEST(If, IsResolvedWhereItsBranchesDifferInShape) {
  const ImportedCase imported = import_nodes(17, R"(
    y = If(a) <then_branch = t () => (float p) { p = Concat<axis = 0>(b, b) },
               else_branch = e () => (float q) { q = Identity(b) }>)",
                                             {truth(true), floats({1}, {3})});
  EXPECT_FALSE(has_op(imported, op::kIf));
  EXPECT_TRUE(gives(imported, {floats({2}, {3, 3})}));
  EXPECT_TRUE(has_gradients(imported, {floats({1}, {2})}));
}

// s = b * s + a[i], from s = c.
constexpr const char* kRecurrenceAsScan = R"(
  y = Scan(c, a) <num_scan_inputs = 1, body = step (float s, float x) => (float next) {
    scaled = Mul(b, s)
    next = Add(scaled, x)
  }>)";
constexpr const char* kRecurrenceAsLoop = R"(
  length = Size(a)
  y = Loop(length, "", c) <body = step (int64 i, bool go, float s) => (bool go, float next) {
    x = Gather(a, i)
    scaled = Mul(b, s)
    next = Add(scaled, x)
  }>)";

TEST(Recurrence, IsTheSameAsAScanAsALoopAndInAFunction) {
  const Tensors inputs = {floats({3}, {1, 2, 3}), number(2), number(0)};
  for (const char* nodes : {kRecurrenceAsScan, kRecurrenceAsLoop}) {
    const std::string function =
        strf(R"(<domain: "local", opset_import: ["": 17]> f (a, b, c) => (y) {{ {} }})", nodes);
    for (const std::string& text : {graph_of(nodes, 3), graph_of("y = local.f(a, b, c)", 3) + function}) {
      const ImportedCase imported = import_text(17, text, inputs);
      EXPECT_TRUE(has_op(imported, op::kScan));
      EXPECT_TRUE(gives(imported, {number(11)}));
      EXPECT_TRUE(has_gradients(imported, {floats({3}, {4, 2, 1}), number(6), number(8)}));
    }
  }
}

TEST(Recurrence, OfNoStepsIsItsStart) {
  for (const char* nodes : {kRecurrenceAsScan, kRecurrenceAsLoop}) {
    const ImportedCase imported = import_nodes(17, nodes, {floats({0}, {}), number(2), number(5)});
    EXPECT_TRUE(gives(imported, {number(5)}));
    EXPECT_TRUE(has_gradients(imported, {floats({0}, {}), number(0), number(1)}));
  }
}

TEST(Scan, StaysSmallAtAHundredThousandSteps) {
  const Tensor steps = filled({DType::kF32, {100'000}}, 1);
  const ImportedCase imported = import_nodes(17, kRecurrenceAsScan, {steps, number(0.5), number(0)});
  EXPECT_LT(gradient_graph(imported.graph, imported.wrt).nodes.size(), 10);
  EXPECT_TRUE(gives(imported, {number(2)}));  // 1 / (1 - b), whose slope is 4
  EXPECT_TRUE(all_close(gradients_of_sum(imported)[1], number(4), 1e-6, 0));
}

TEST(Scan, FollowsItsAxesAndDirections) {
  const ImportedCase imported = import_nodes(17, R"(
    last, y = Scan(b, a) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
                          scan_output_axes = [1], scan_output_directions = [1],
                          body = step (float s, float x) => (float next, float next) { next = Mul(s, x) }>)",
                                             {floats({1, 3}, {2, 3, 4}), floats({1}, {1})});
  EXPECT_TRUE(gives(imported, {floats({1, 3}, {24, 12, 4})}));
  EXPECT_TRUE(has_gradients(imported, {floats({1, 3}, {12, 12, 10}), floats({1}, {40})}));
}

TEST(Scan, RefusesSequencesOfDifferentLengths) {
  EXPECT_THAT(
      failure_of_nodes(
          17, "y = Scan(a, b) <num_scan_inputs = 2, body = f (float p, float q) => (float r) { r = Add(p, q) }>",
          {floats({1}, {1}), floats({2}, {1, 2})}),
      HasSubstr("rows"));
}

// Multiplies s = a by b until it reaches 10.
std::string growth(const char* outputs, const char* trip_count, const char* rows = "") {
  return strf(R"(
    ten = Constant<value_float = 10.0>()
    two = Constant<value_int = 2>()
    fifty = Constant<value_int = 50>()
    start = Less(a, ten)
    {} = Loop({}, start, a) <body = step (int64 i, bool go, float s) => (bool again, float next {}) {{
      next = Mul(s, b)
      again = Less(next, ten)
    }}>)",
              outputs, trip_count, rows);
}

TEST(Loop, ExitsEarlyWithOrWithoutABound) {
  for (const std::string trip_count : {"fifty", R"("")", "c"}) {
    SCOPED_TRACE(trip_count);
    const ImportedCase imported = import_nodes(17, growth("y", trip_count.c_str()), {number(1), number(2), count(50)});
    EXPECT_TRUE(has_op(imported, trip_count == "fifty" ? op::kScan : op::kWhile));
    EXPECT_TRUE(gives(imported, {number(16)}));
    EXPECT_TRUE(has_gradients(imported, {number(16), number(32)}));
    const ImportedCase once = with_input(imported, 0, number(7));
    EXPECT_TRUE(gives(once, {number(14)}));
    EXPECT_TRUE(has_gradients(once, {number(2), number(7)}));
    const ImportedCase never = with_input(imported, 0, number(11));
    EXPECT_TRUE(gives(never, {number(11)}));
    EXPECT_TRUE(has_gradients(never, {number(1), number(0)}));
  }
}

TEST(Loop, StopsAtItsTripCountBeforeItsExit) {
  const Tensors inputs = {number(1), number(2), count(50)};
  const ImportedCase by_input = with_input(import_nodes(17, growth("y", "c"), inputs), 2, count(2));
  for (const ImportedCase& imported : {by_input, import_nodes(17, growth("y", "two"), inputs)}) {
    EXPECT_TRUE(gives(imported, {number(4)}));
    EXPECT_TRUE(has_gradients(imported, {number(4), number(4)}));
  }
  EXPECT_TRUE(gives(with_input(by_input, 2, count(-1)), {number(1)}));
}

TEST(Loop, StacksOnlyTheIterationsThatRun) {
  const std::string nodes = growth("last, y", "fifty", ", float next");
  EXPECT_TRUE(gives(import_nodes(17, nodes, {number(1), number(2)}), {floats({4}, {2, 4, 8, 16})}));
  EXPECT_TRUE(gives(import_nodes(17, nodes, {number(11), number(2)}), {floats({0}, {})}));
}

TEST(Loop, TakesItsTripCountFromAnInput) {
  const char* nodes =
      R"(last, y = Loop(c, "", a) <body = step (int64 i, bool go, float s) => (bool go, float next, float next) {
    next = Mul(s, b)
  }>)";
  const ImportedCase imported = import_nodes(17, nodes, {number(1), number(2), count(3)});
  EXPECT_TRUE(gives(imported, {floats({3}, {2, 4, 8})}));
  EXPECT_TRUE(has_gradients(imported, {number(14), number(17)}));
  EXPECT_TRUE(has_gradients(import_nodes(17, nodes, {number(1), number(2), count(0)}), {number(0), number(0)}));
}

// As TensorFlow exports a recurrent network.
TEST(Loop, OnACounterStacksRowsThatHaveGradients) {
  const ImportedCase imported = import_nodes(17, R"(
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    three = Constant<value_int = 3>()
    start = Less(zero, three)
    steps, last, y = Loop("", start, zero, a) <body = step (int64 i, bool go, int64 t, float s) =>
                                                           (bool again, int64 later, float next, float next) {
      next = Mul(s, b)
      later = Add(t, one)
      again = Less(later, three)
    }>)",
                                             {number(1), number(2)});
  EXPECT_FALSE(has_op(imported, op::kWhile));
  EXPECT_TRUE(gives(imported, {floats({3}, {2, 4, 8})}));
  EXPECT_TRUE(has_gradients(imported, {number(14), number(17)}));
}

// The distance that it carries ends at 0, where a root has no slope.
TEST(Loop, TakesNoNaNFromAValueThatOnlyEndsIt) {
  for (const char* trip_count : {"nine", R"("")"}) {
    const ImportedCase imported = import_nodes(17,
                                               strf(R"(
      zero = Constant<value_float = 0.0>()
      nine = Constant<value_int = 9>()
      start = Greater(a, zero)
      y, last = Loop({}, start, a, a) <body = step (int64 i, bool go, float s, float before) =>
                                                   (bool again, float next, float distance) {{
        next = Mul(b, b)
        change = Sub(next, s)
        squared = Mul(change, change)
        distance = Sqrt(squared)
        again = Greater(distance, zero)
      }}>)",
                                                    trip_count),
                                               {number(1), number(3)});
    EXPECT_TRUE(has_gradients(imported, {number(0), number(6)}));
  }
}

// The inner loop runs 0, 1 and 2 times, and its branch multiplies by b, then by c: y = a * b * b * c.
TEST(Loop, NestsAndCapturesWeightsFromTheTop) {
  const ImportedCase imported = import_nodes(17, R"(
    one = Constant<value_int = 1>()
    three = Constant<value_int = 3>()
    y = Loop(three, "", a) <body = outer (int64 i, bool go, float s) => (bool go, float next) {
      next = Loop(i, "", s) <body = inner (int64 j, bool on, float t) => (bool on, float u) {
        is_first = Less(j, one)
        u = If(is_first) <then_branch = first () => (float p) { p = Mul(t, b) },
                          else_branch = later () => (float q) { q = Mul(t, c) }>
      }>
    }>)",
                                             {number(1), number(2), number(3)});
  EXPECT_TRUE(has_op(imported, op::kScan));
  EXPECT_TRUE(gives(imported, {number(12)}));
  EXPECT_TRUE(has_gradients(imported, {number(12), number(12), number(4)}));
}

TEST(Loop, IsUnrolledWhereItsShapesChange) {
  const auto doubling = [](const char* outputs, int64_t times) {
    return import_nodes(
        17,
        strf(R"({} = Loop(c, "", a) <body = step (int64 i, bool go, float s) => (bool go, float next, int64 size) {{
      scaled = Mul(s, b)
      next = Concat<axis = 0>(s, scaled)
      size = Size(next)
    }}>)",
             outputs),
        {floats({1}, {1}), number(3), count(times)});
  };
  EXPECT_TRUE(gives(doubling("y, sizes", 2), {floats({4}, {1, 3, 3, 9})}));
  EXPECT_TRUE(has_gradients(doubling("y, sizes", 2), {floats({1}, {16}), number(8)}));
  EXPECT_TRUE(gives(doubling("last, y", 2), {integers({2}, {2, 4})}));
  EXPECT_TRUE(gives(doubling("last, y", 0), {integers({0}, {})}));
}

TEST(Loop, BuildsASequence) {
  const std::string nodes = R"(
    none = SequenceEmpty()
    list = Loop(b, "", none) <body = step (int64 i, bool go, seq(float) s) => (bool go, seq(float) next) {
      next = SequenceInsert(s, a)
    }>
    y = ConcatFromSequence<axis = 0, new_axis = 1>(list))";
  const ImportedCase imported = import_nodes(17, nodes, {number(4), count(2)});
  EXPECT_TRUE(gives(imported, {floats({2}, {4, 4})}));
  EXPECT_TRUE(has_gradients(imported, {number(2)}));
  EXPECT_THAT(failure_of_nodes(17, nodes, {number(4), count(INT64_MAX)}), HasSubstr("limit of 4096"));
}

TEST(Loop, DrawsAnewInEachIteration) {
  const ImportedCase imported =
      import_nodes(17, R"(y = Loop(b, "") <body = step (int64 i, bool go) => (bool go, float row) {
    noise = RandomUniformLike(a)
    row = Mul(a, noise)
  }>)",
                   {number(1), count(2)});
  const std::vector<double> rows = to_doubles(outputs_of(imported)[0]);
  EXPECT_NE(rows[0], rows[1]);
  EXPECT_TRUE(has_gradients(imported, {number(rows[0] + rows[1])}));
}

TEST(Loop, RefusesToStackForEver) {
  const char* body = "<body = step (int64 i, bool go) => (bool go, int64 i) {}>";
  EXPECT_THAT(failure_of_nodes(17, strf(R"(y = Loop("", "") {})", body), {}), HasSubstr("never ends"));
  EXPECT_THAT(failure_of_nodes(17, strf(R"(y = Loop("", a) {})", body), {truth(true)}), HasSubstr("past the limit"));
}

TEST(Functions, MayNotCallThemselves) {
  const auto calling = [](const char* name, const char* callee) {
    return strf(R"( <domain: "local", opset_import: ["local": 1]> {} (x) => (z) {{ z = local.{}(x) }})", name, callee);
  };
  const std::string graph = graph_of("y = local.f(a)", 1);
  for (const std::string& functions : {calling("f", "f"), calling("f", "h") + calling("h", "f")}) {
    EXPECT_THAT(failure_of(17, graph + functions, {number(1)}), HasSubstr("call itself"));
  }
}

TEST(Graphs, MayNotHaveACycle) {
  EXPECT_THAT(failure_of_nodes(17, "x = Add(a, y) y = Neg(x)", {number(1)}), HasSubstr("cycle"));
  EXPECT_THAT(failure_of_nodes(17, R"(y = If(a) <then_branch = t () => (float p) { p = Neg(y) },
                                                 else_branch = e () => (float q) { q = Neg(y) }>)",
                               {truth(true)}),
              HasSubstr("cycle"));
}

}  // namespace
}  // namespace gradloom::test
