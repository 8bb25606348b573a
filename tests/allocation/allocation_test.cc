// A program of its own, because it replaces operator new to count calls of it.
#include <atomic>
#include <cstdlib>
#include <filesystem>

#include "gradloom/gradloom.h"
#include "onnx/format/file.h"
#include "support/onnx_cases.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(std::size_t bytes) {
  ++allocations;
  return std::malloc(std::max<std::size_t>(bytes, 1));
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace gradloom::test {
namespace {

// Every family of kernel, and a loop.
constexpr const char* kModel = R"(g (float[N,3,12,12] x) => (float[N,16] y)
  <float[16,3,3,3] stem = {}, float[16,16,3,3] dense = {}, float[16,1,3,3] depthwise = {}, float[16] scale = {},
   float[16] bias = {}, float[16] mean = {}, float[16] variance = {}, float[1,16,16] w = {}, float[1,16,16] r = {}> {
  a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, stem)
  b, next_mean, next_variance = BatchNormalization<training_mode = 1>(a, scale, bias, mean, variance)
  c = Conv<pads = [1, 1, 1, 1]>(b, dense)
  d = Conv<group = 16, pads = [1, 1, 1, 1]>(c, depthwise)
  e = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
  ratio = Constant<value_float = 0.1>()
  on = Constant<value = bool {1}>()
  f = Dropout(e, ratio, on)
  shape = Constant<value_ints = [0, 16, 9]>()
  flat = Reshape(f, shape)
  tokens = Transpose<perm = [0, 2, 1]>(flat)
  n = LayerNormalization(tokens, scale, bias)
  attended = Attention<q_num_heads = 2, kv_num_heads = 2>(n, n, n)
  series = Transpose<perm = [1, 0, 2]>(attended)
  all, last = RNN<hidden_size = 16>(series, w, r)
  first = Constant<value_int = 0>()
  y = Gather(last, first)
})";

Model make_model(std::mt19937& random) {
  // The text leaves the initializers empty, which no file may, so they are filled in before it is read.
  std::string text = kModel;
  for (size_t at = text.find("= {}"); at != std::string::npos; at = text.find("= {}", at)) {
    const size_t open = text.rfind('[', at);
    int64_t count = 1;
    for (size_t digit = open; text[digit] != ']'; digit = text.find_first_of(",]", digit + 1))
      count *= std::stoi(text.substr(digit + 1));
    text.replace(at + 3, 0, join(to_doubles(random_tensor({DType::kF32, {count}}, random, 0.01, 0.2))));
  }
  const std::string path = strf("{}/allocation-{}.onnx", testing::TempDir(), getpid());
  onnx::write_model(model_from_text(23, text), path);
  Model model(path);
  std::filesystem::remove(path);
  return model;
}

TEST(Step, AllocatesNothing) {
  for (const int64_t micro_batches : {1, 3}) {
    std::mt19937 random(1);
    Model model = make_model(random);
    const Arrays data = {{"x", random_tensor({DType::kF64, {37, 3, 12, 12}}, random)},
                         {"target", random_tensor({DType::kU8, {37}}, random, 0, 16)}};
    const TrainOptions options = {.run = {.batch_size = 16, .threads = 2},
                                  .objective = {{{.kind = "cross-entropy"}}},
                                  .tuning = {.batch_norm = LayerMode::kTraining, .dropout = LayerMode::kTraining},
                                  .optimizer = {.clip_norm = 1},
                                  .epochs = 3,
                                  .micro_batches = micro_batches};
    Ints counts;
    counts.reserve(9);
    train(model, data, {}, options, {.on_step = [&](const Progress&) { counts.push_back(allocations); }});
    EXPECT_GT(counts.at(0), 0);
    EXPECT_EQ(counts, Ints(9, counts[0]));
  }
}

}  // namespace
}  // namespace gradloom::test
