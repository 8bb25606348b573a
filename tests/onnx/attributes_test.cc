// What the conformance test's walk over ONNX's schemas does not reach.
#include "runs.h"

namespace gradloom::test {
namespace {

using testing::HasSubstr;

const Tensor kOne = floats({1, 1}, {1});

TEST(Attributes, OneThatIsNotUsedIsNamed) {
  EXPECT_THAT(failure_of_nodes(21, "y = com.microsoft.QuickGelu<steepness = 2.0>(a)", {kOne}),
              HasSubstr("'steepness'"));
  EXPECT_THAT(failure_of_nodes(21, R"(y = com.microsoft.FusedGemm<activation = "Relu", odd = 1>(a, a))", {kOne}),
              HasSubstr("'odd'"));
  EXPECT_THAT(failure_of_nodes(10, R"(y = Resize<nearest_mode = "ceil">(a, b))", {kOne, floats({2}, {2, 2})}),
              HasSubstr("'nearest_mode'"));
  EXPECT_EQ(failure_of_nodes(21, "y = Relu<__note = 1>(a)", {kOne}), "");
}

TEST(Attributes, AFunctionTakesThoseThatItDeclares) {
  const auto calling = [](const std::string& attributes, const std::string& body) {
    return failure_of(21,
                      strf(R"(g (x) => (y) {{ y = local.f<{}>(x) }}
                                  <domain: "local", opset_import: ["": 21]> f <slope, idle> (a) => (b) {{ b = {}(a) }})",
                           attributes, body),
                      {kOne});
  };
  EXPECT_EQ(calling("slope = 0.5, idle = 1", "LeakyRelu<alpha: float = @slope>"), "");
  EXPECT_THAT(calling("other = 1", "Relu"), HasSubstr("'other'"));
  EXPECT_THAT(calling("slope = 0.5", "Relu<alpha: float = @slope>"), HasSubstr("'alpha'"));
}

TEST(Attributes, OnnxRuntimesMayBeWrittenOut) {
  const Tensor x = floats({1, 1, 2}, {1, 2});
  const Tensor one = from_ints({DType::kI32, {1}}, {1});
  EXPECT_EQ(failure_of_nodes(21, R"(y = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, causal = 1,
      do_rotary = 0, rotary_interleaved = 0, local_window_size = -1, scale = 0.0, softcap = 0.0, smooth_softmax = -1,
      qk_output = 0, sliding_window_cache = 0, k_quant_type = "NONE", v_quant_type = "NONE", kv_cache_bit_width = 0,
      qk_norm_epsilon = 1e-6>(a, a, a, "", "", b, c))",
                             {x, zeros(type_of(one)), one}),
            "");
  EXPECT_EQ(failure_of_nodes(21, R"(y = com.microsoft.Attention<num_heads = 1, unidirectional = 0, do_rotary = 0,
      rotary_embedding_dim = 0, past_present_share_buffer = 0, mask_filter_value = -10000.0, scale = 0.0>(a, b))",
                             {x, zeros({DType::kF32, {2, 6}})}),
            "");
}

TEST(Attributes, PadsMustNotContradictAutoPad) {
  const auto pooling = [](const char* pads) {
    return failure_of_nodes(21, strf(R"(y = MaxPool<kernel_shape = [2], auto_pad = "SAME_UPPER", pads = {}>(a))", pads),
                            {floats({1, 1, 2}, {1, 2})});
  };
  EXPECT_EQ(pooling("[0, 0]"), "");
  EXPECT_EQ(pooling("[0, 1]"), "");
  EXPECT_THAT(pooling("[1, 0]"), HasSubstr("contradict"));
}

TEST(Attributes, ADropoutsSeedChoosesItsMask) {
  const auto dropped = [](int seed) {
    return Snippet{strf("(x, on) => (y) {{ y = Dropout<seed = {}>(x, \"\", on) }}", seed),
                   {filled({DType::kF32, {64}}, 1), filled({DType::kBool, {}}, 1)}}
        .output();
  };
  EXPECT_FALSE(identical(dropped(1), dropped(2)));
}

TEST(Opsets, ALaterOneIsRefusedInAFunctionToo) {
  EXPECT_THAT(failure_of_nodes(30, "y = Relu(a)", {kOne}), HasSubstr("opset 30"));
  EXPECT_THAT(failure_of(21, R"(g (x) => (y) { y = local.f(x) }
                                <domain: "local", opset_import: ["": 30]> f (a) => (b) { b = Relu(a) })",
                         {kOne}),
              HasSubstr("opset 30"));
}

}  // namespace
}  // namespace gradloom::test
