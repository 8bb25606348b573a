#include "onednn_conv.h"

#include <array>
#include <cstddef>
#include <oneapi/dnnl/dnnl.hpp>

#include "base/lists.h"
#include "base/tensor.h"

namespace gradloom::cpu {
namespace {

using Layout = dnnl::memory::desc;
constexpr auto kFloat = dnnl::memory::data_type::f32;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);
  result.set_deterministic(true);
  return result;
}

Layout channels_last(int64_t batch, const Shape& lengths, int64_t channels) {
  using enum dnnl::memory::format_tag;
  return {chain(Shape{batch, channels}, lengths), kFloat, std::array{nwc, nhwc, ndhwc}[lengths.size() - 1]};
}

Layout plain_weights(const ConvShape& shape) {
  Shape lengths = chain(Shape{shape.out_channels / shape.groups, shape.in_channels / shape.groups}, shape.window.size);
  if (shape.groups > 1) lengths.insert(lengths.begin(), shape.groups);
  return {lengths, kFloat, dense_strides(lengths)};
}

dnnl::primitive_desc describe(const ConvShape& shape, ConvPass pass) {
  const Window& window = shape.window;
  const Layout x = channels_last(shape.batch, shape.input, shape.in_channels);
  const Layout y = channels_last(shape.batch, window.positions(shape.input), shape.out_channels);
  const Layout w(plain_weights(shape).get_dims(), kFloat, dnnl::memory::format_tag::any);
  Ints gaps = window.dilations;
  for (int64_t& gap : gaps) --gap;

  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  dnnl::convolution_forward::primitive_desc forward(engine(), dnnl::prop_kind::forward_training, kDirect, x, w, y,
                                                    window.strides, gaps, window.pads_begin, window.pads_end,
                                                    attributes());
  if (pass == ConvPass::kForward) return forward;
  if (pass == ConvPass::kInputGrad) {
    return dnnl::convolution_backward_data::primitive_desc(engine(), kDirect, x, w, y, window.strides, gaps,
                                                           window.pads_begin, window.pads_end, forward, attributes());
  }
  return dnnl::convolution_backward_weights::primitive_desc(engine(), kDirect, x, w, y, window.strides, gaps,
                                                            window.pads_begin, window.pads_end, forward, attributes());
}

// A primitive of N operands, whose memory objects are made once and pointed at the data for each run.
template <size_t N>
class Call {
 public:
  Call(const dnnl::primitive_desc_base& description, const std::array<int, N>& roles)
      : primitive_(description.get()), stream_(engine()) {
    for (size_t i = 0; i <= N; ++i) {
      const int role = i < N ? roles[i] : DNNL_ARG_SCRATCHPAD;
      memories_[i] = dnnl::memory(description.query_md(dnnl::query::exec_arg_md, role), engine(), DNNL_MEMORY_NONE);
      arguments_[i] = {role, memories_[i].get()};
    }
  }

  int64_t scratch_bytes() const { return static_cast<int64_t>(memories_[N].get_desc().get_size()); }

  // `data` is the operands, then the scratch.
  void run(const std::array<const void*, N + 1>& data) const {
    for (size_t i = 0; i <= N; ++i) dnnl_memory_set_data_handle(arguments_[i].memory, const_cast<void*>(data[i]));
    const dnnl_status_t status = dnnl_primitive_execute(primitive_.get(), stream_.get(), N + 1, arguments_.data());
    check(status == dnnl_success, "oneDNN failed in a convolution, with status {}", static_cast<int>(status));
  }

 private:
  dnnl::primitive primitive_;
  dnnl::stream stream_;
  std::array<dnnl::memory, N + 1> memories_;
  std::array<dnnl_exec_arg_t, N + 1> arguments_{};
};

std::array<int, 3> roles_in(ConvPass pass) {
  if (pass == ConvPass::kForward) return {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  if (pass == ConvPass::kInputGrad) return {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC};
  return {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS};
}

Call<2> reorder(const Layout& from, const Layout& to) {
  return {dnnl::reorder::primitive_desc(engine(), from, engine(), to, attributes()), {DNNL_ARG_FROM, DNNL_ARG_TO}};
}

// The scratch holds the weights, or their gradient, in the layout that oneDNN likes, and then oneDNN's own scratch.
class OnednnConv final : public Conv {
 public:
  OnednnConv(const dnnl::primitive_desc& description, ConvPass pass, const Layout& plain)
      : writes_weights_(pass == ConvPass::kWeightGrad),
        packed_(writes_weights_ ? description.diff_weights_desc() : description.weights_desc()),
        packed_bytes_(round_up(static_cast<int64_t>(packed_.get_size()), kAlignment)),
        convolve_(description, roles_in(pass)),
        repack_(writes_weights_ ? reorder(packed_, plain) : reorder(plain, packed_)) {}

  int64_t scratch_bytes() const override {
    return packed_bytes_ + std::max(convolve_.scratch_bytes(), repack_.scratch_bytes());
  }

  void run(ConstFloatPtr first, ConstFloatPtr second, FloatPtr third, void* scratch) const override {
    const float *a = first.floats(), *b = second.floats(), *result = third.floats();
    void* packed = scratch;
    void* rest = static_cast<std::byte*>(scratch) + packed_bytes_;
    if (writes_weights_) {
      convolve_.run({a, b, packed, rest});
      repack_.run({packed, result, rest});
    } else {
      repack_.run({b, packed, rest});
      convolve_.run({a, packed, result, rest});
    }
  }

 private:
  bool writes_weights_;
  Layout packed_;
  int64_t packed_bytes_;
  Call<3> convolve_;
  Call<2> repack_;
};

}  // namespace

std::shared_ptr<const Conv> make_onednn_conv(const ConvShape& shape, ConvPass pass) {
  try {
    return std::make_shared<OnednnConv>(describe(shape, pass), pass, plain_weights(shape));
  } catch (const dnnl::error& error) {
    fail("oneDNN cannot prepare a convolution: {}", error.what());
  }
}

}  // namespace gradloom::cpu
