// Checks the memory plan from outside, by running it on a back end that destroys all that it is allowed to.
#include <cstring>

#include "compiler/random_graph.h"
#include "ops/matmul.h"
#include "passes/passes.h"
#include "plan/arena.h"
#include "reference/evaluate.h"
#include "support/tuned.h"

namespace gradloom::test {
namespace {

struct Bytes {
  std::byte* begin;
  int64_t size;

  bool operator==(const Bytes&) const = default;
  bool overlaps(const Bytes& other) const {
    return size > 0 && other.size > 0 && begin < other.begin + other.size && other.begin < begin + size;
  }
};

// A kernel is the reference's, so any difference in the outputs is a live buffer that was written over. It fills its
// scratch with poison, and fails if its buffers overlap in a way that it did not offer.
class StrictBackend final : public Backend {
 public:
  explicit StrictBackend(unsigned seed) : random_(seed) {}

  bool keeps(const Graph& /*graph*/, const Node& /*node*/) const override { return true; }

  bool converts(const Node& /*node*/, const Types& /*operands*/, const Types& /*results*/) const override {
    return false;
  }
  PreparedKernel prepare(const KernelSpec& spec) const override {
    PreparedKernel offer = {.scratch_bytes = static_cast<int64_t>(random_() % 3 * 100)};
    for (int result = 0; result < std::ssize(spec.results); ++result) {
      for (int operand = 0; operand < std::ssize(spec.operands); ++operand) {
        if (random_() % 4 != 0) offer.in_place.push_back({result, operand});
      }
    }
    offer.kernel = [spec, offer](const Buffers& buffers) { run(spec, offer, buffers); };
    return offer;
  }

  void copy(void* destination, const void* source, int64_t bytes) const override {
    const Bytes to = {static_cast<std::byte*>(destination), bytes};
    check(!to.overlaps({static_cast<std::byte*>(const_cast<void*>(source)), bytes}), "a copy overlaps its source");
    std::memcpy(destination, source, bytes);
  }

 private:
  static std::vector<Bytes> extents(std::span<void* const> pointers, const Types& types) {
    std::vector<Bytes> found;
    for (const Type& type : types) found.push_back({static_cast<std::byte*>(pointers[found.size()]), type.bytes()});
    return found;
  }

  static void run(const KernelSpec& spec, const PreparedKernel& offer, const Buffers& buffers) {
    const std::vector<Bytes> reads = extents(buffers.operands, spec.operands);
    std::vector<Bytes> writes = extents(buffers.results, spec.results);
    const Bytes scratch = writes.emplace_back(static_cast<std::byte*>(buffers.scratch), offer.scratch_bytes);
    for (int w = 0; w < std::ssize(writes); ++w) {
      for (int other = 0; other < w; ++other) check(!writes[w].overlaps(writes[other]), "results or scratch overlap");
      for (int r = 0; r < std::ssize(reads); ++r) {
        const bool is_offered = writes[w] == reads[r] && std::ranges::count(offer.in_place, InPlace{w, r}) > 0;
        check(is_offered || !writes[w].overlaps(reads[r]), "{} writes over operand {}", spec.op->name, r);
      }
    }
    std::fill_n(scratch.begin, scratch.size, std::byte{0xff});
    Tensors operands;
    for (const Type& type : spec.operands) {
      const Bytes& bytes = reads[operands.size()];
      std::copy_n(bytes.begin, bytes.size, operands.emplace_back(uninitialized(type)).data());
    }
    const Tensors results = reference::evaluate(*spec.as_region(), operands);
    for (size_t i = 0; i < results.size(); ++i) std::copy_n(results[i].data(), writes[i].size, writes[i].begin);
  }

  mutable std::mt19937 random_;
};

void check_plan(const Graph& graph, const StateUpdates& updates, unsigned seed) {
  std::mt19937 random(seed);
  const StrictBackend backend(seed);
  Plan plan = make_plan(graph, updates, backend);
  EXPECT_GE(plan.task.arena_bytes(), plan.arena_lower_bound);
  const Tensors inputs = random_inputs(graph, random);
  EXPECT_TRUE(all_close(run_planned(graph, updates, plan.task, inputs), reference::evaluate(graph, inputs), 0, 0));
}

// Pairs outputs with inputs of their type at random, so that state is also swapped, copied and kept.
StateUpdates random_updates(const Graph& graph, std::mt19937& random) {
  StateUpdates updates;
  Flags is_taken(graph.inputs.size());
  for (int output = 0; output < std::ssize(graph.outputs); ++output) {
    for (size_t attempt = 0; attempt < 2 * is_taken.size(); ++attempt) {
      const auto input = static_cast<int>(random() % is_taken.size());
      if (is_taken[input] || graph.type(graph.inputs[input]) != graph.type(graph.outputs[output])) continue;
      is_taken[input] = true;
      updates.push_back({output, input});
      break;
    }
  }
  return updates;
}

TEST(Plan, DescribesAndPricesEachKernel) {
  Builder builder;
  Value x = builder.input({DType::kF32, {4, 8}});
  for (const int64_t width : {8, 8, 2}) x = product(x, false, builder.input({DType::kF32, {8, width}}), false);
  const StrictBackend backend(0);
  const std::vector<PlannedKernel> kernels = make_plan(builder.finish({x}), {}, backend).kernels;
  ASSERT_EQ(kernels.size(), 3);
  EXPECT_EQ(to_string(kernels[0]), to_string(kernels[1]));
  EXPECT_EQ(to_string(kernels[2]), "matmul(f32[4,8], f32[8,2]) {transpose_a=0, transpose_b=0} -> f32[4,2]");
  EXPECT_EQ(kernels[2].flops, 2 * 4 * 8 * 2);
  EXPECT_EQ(kernels[2].traffic, 4 * (4 * 8 + 8 * 2 + 4 * 2));
}

TEST(Plan, NeverOverlapsLiveBuffersInRandomGraphs) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(strf("seed {}", seed));
    std::mt19937 random(seed);
    const Graph forward = random_graph(seed, 40);
    Graph graph = gradient_graph(forward, float_inputs(forward));
    for (int i = 0; i < 4; ++i) graph.outputs.push_back(static_cast<ValueId>(random() % graph.values.size()));
    if (seed % 2 == 0) graph = run_pass(find_pass("fuse"), run_pass(find_pass("legalize"), graph));
    EXPECT_NO_THROW(check_plan(graph, random_updates(graph, random), seed));
  }
}

TEST(Plan, UpdatesStateAsIfAllAtOnce) {
  // The first two outputs replace %a and %b.
  for (const char* body : {
           "return %b, %a",
           "return %a, %a, %b",
           "%n = neg(%a) return %n, %n, %a",
           "%n = neg(%b) %m = exp(%a) return %n, %m",
           "%n = neg(%a) %m = add(%n, %a) return %n, %m",
           "%n = transpose(%a) {permutation=[1,0]} %v = reshape(%a) {shape=[16]} return %n, %b, %v",
           "%row = slice(%a) {shape=[1,4], starts=[2,0], steps=[1,1]} %n = neg(%a) %r = exp(%row) return %n, %b, %row, "
           "%r",
           "%both = concat(%b, %a) {axis=0} %half = slice(%both) {shape=[4,4], starts=[2,0], steps=[1,1]} return "
           "%half, %a",
           R"(%c, %d, %old = scan(%a, %b) {carried=2, scanned=0, length=3, reverse=0}
                graph(%x: f32[4,4], %y: f32[4,4]) { %s = sub(%x, %y) return %y, %s, %x }
              return %d, %c, %old)",
       }) {
    SCOPED_TRACE(body);
    const Graph graph = parse(strf("graph(%a: f32[4,4], %b: f32[4,4]) {{ {} }}", body));
    for (unsigned seed = 0; seed < 8; ++seed) check_plan(graph, {{0, 0}, {1, 1}}, seed);
  }
}

TEST(Arena, PacksWithoutOverlapAndNeverBelowItsBound) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<Allocation> buffers(1 + random() % 30);
    for (Allocation& buffer : buffers) {
      buffer.bytes = static_cast<int64_t>(random() % 1000);
      buffer.first = static_cast<int>(random() % 20);
      buffer.last = buffer.first + static_cast<int>(random() % 6);
    }
    const Packing packing = pack(buffers);
    int64_t peak = 0;
    for (int step = 0; step < 26; ++step) {
      std::vector<std::pair<int64_t, int64_t>> live;
      for (size_t i = 0; i < buffers.size(); ++i) {
        const auto& [bytes, first, last, type, result] = buffers[i];
        if (bytes > 0 && first <= step && step <= last) live.emplace_back(packing.offsets[i], bytes);
      }
      std::ranges::sort(live);
      int64_t top = 0;
      int64_t in_use = 0;
      for (const auto& [offset, bytes] : live) {
        ASSERT_TRUE(offset >= top && offset % kAlignment == 0 && offset + bytes <= packing.bytes);
        top = offset + bytes;
        in_use += round_up(bytes, kAlignment);
      }
      peak = std::max(peak, in_use);
    }
    EXPECT_EQ(packing.lower_bound, peak);
    EXPECT_GE(packing.bytes, peak);
  }
}

TEST(Arena, TakesTheSmallestGapThatIsFreeForAllOfALife) {
  // The four largest lie side by side. Once the first and the third have ended, they leave gaps of 9 and 7 units.
  const auto buffer = [](int64_t units, int first, int last) { return Allocation{units * kAlignment, first, last}; };
  const Packing packing = pack({buffer(9, 0, 2), buffer(8, 0, 9), buffer(7, 1, 4), buffer(6, 1, 9), buffer(5, 5, 8),
                                buffer(4, 3, 6), buffer(2, 6, 9), buffer(1, 2, 3)});
  Ints units = packing.offsets;
  for (int64_t& offset : units) offset /= kAlignment;
  EXPECT_EQ(units, (Ints{0, 9, 17, 24, 17, 0, 22, 30}));
}

}  // namespace
}  // namespace gradloom::test
