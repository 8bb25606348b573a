#include "backends/cuda/backend.h"

#include <unordered_map>

#include "backends/cuda/lower/lowering.h"
#include "base/os/module.h"
#include "ops/flash_attention.h"
#include "ops/quantized.h"
#include "ops/storage.h"

namespace gradloom::cuda {
namespace {

const DriverModule& driver_module() {
  static const void* const module =
      load_module("cuda", "gradloom_cuda_3", "a GPU needs the CUDA module",
                  "build gradloom where CUDA and cuDNN are installed, and put their libraries on LD_LIBRARY_PATH");
  return *static_cast<const DriverModule*>(module);
}

using Lower = PreparedKernel (*)(const Lowering&);

PreparedKernel lower_joined(const Lowering& n) {
  return core_of(n.spec.regions[0]->nodes[0]).is(op::kMatmul) ? lower_with_epilogue(n) : lower_together(n);
}

Lower lowering_for(const Op& op) {
  static const std::unordered_map<const Op*, Lower> table = {
      {&op::kFused, lower_fused},
      {&op::kJoined, lower_joined},
      {&op::kIota, lower_fused},
      {&op::kPad, lower_pad},
      {&op::kConcat, lower_concat},
      {&op::kGather, lower_gather},
      {&op::kCumSum, lower_cum_sum},
      {&op::kArgSort, lower_arg_sort},
      {&op::kMatmul, lower_matmul},
      {&op::kDequantize, lower_dequantize},
      {&op::kQuantizedMatmul, lower_quantized_matmul},
      {&op::kConv, lower_conv},
      {&op::kConvInputGrad, lower_conv},
      {&op::kConvWeightGrad, lower_conv},
      {&op::kMaxPool, lower_max_pool},
      {&op::kMaxUnpool, lower_max_unpool},
      {&op::kSoftmax, lower_softmax},
      {&op::kLogSoftmax, lower_softmax},
      {&op::kCrossEntropy, lower_cross_entropy},
      {&op::kCrossEntropyGrad, lower_cross_entropy},
      {&op::kLayerNorm, lower_norm},
      {&op::kRmsNorm, lower_norm},
      {&op::kLayerNormGrad, lower_norm_grad},
      {&op::kRmsNormGrad, lower_norm_grad},
      {&op::kMoments, lower_moments},
      {&op::kAttention, lower_attention},
      {&op::kAttentionGrad, lower_attention},
      {&op::kFlashAttention, lower_flash_attention},
      {&op::kFlashAttentionGrad, lower_flash_attention},
  };
  if (op.kind != OpKind::kOther) return lower_fused;
  if (is_scatter(op)) return lower_scatter;
  return table.contains(&op) ? table.at(&op) : nullptr;
}

// The 16-bit type among these, if there is only one.
std::optional<DType> only_half(const Types& types) {
  const auto has = [&](DType dtype) { return std::ranges::find(types, dtype, &Type::dtype) != types.end(); };
  if (has(DType::kF16) == has(DType::kBF16)) return std::nullopt;
  return has(DType::kF16) ? DType::kF16 : DType::kBF16;
}

ArrayList arrays_of(const Types& types, Array::Space space) {
  ArrayList arrays;
  for (const Type& type : types) arrays.push_back({type, space, std::ssize(arrays)});
  return arrays;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<Driver> driver, bool allows_tf32, bool autotunes)
      : driver_(std::move(driver)), allows_tf32_(allows_tf32), faults_(*driver_), tuner_(*driver_, autotunes) {}

  bool keeps(const Graph& graph, const Node& node) const override {
    const bool is_f32 = graph.type(node.is(op::kDequantize) ? node.results[0] : node.operands[0]).dtype == DType::kF32;
    return node.op->kind == OpKind::kElementwise || (is_f32 && lowering_for(*node.op) != nullptr);
  }

  bool converts(const Node& node, const Types& operands, const Types& results) const override {
    const Lower lower = lowering_for(*node.op);
    // The scales may be of the other 16-bit type, so the weight counts as of the type that it is unpacked to.
    if (lower == lower_quantized_matmul) {
      const Types addend = sublist(operands, node.attributes[attr::kHasZeros] ? 4 : 3);
      return converts({&op::kMatmul}, chain(Types(2, operands[0]), addend), results);
    }
    const std::optional<DType> half = only_half(chain(operands, results));
    if (lower == nullptr || !half) return false;
    const auto is_narrow = [&](const Type& type) { return type.dtype == half; };
    // The libraries take factors of one type. An f32 one is not rounded to match, since nothing here tells a weight in
    // mixed precision from an activation beside weights that the model stores in 16 bits.
    const auto are_narrow = [&](int factors) { return std::ranges::all_of(sublist(operands, 0, factors), is_narrow); };
    if (lower == lower_matmul) {
      // An addend takes the result's type. That suits a bias, but an f32 matrix would be rounded before it is added.
      const bool adds_f32_matrix = operands.size() == 3 && operands[2].rank() > 1 && !is_narrow(operands[2]);
      return are_narrow(2) && !(adds_f32_matrix && is_narrow(results[0]));
    }
    if (lower == lower_conv) return are_narrow(2);
    if (lower == lower_attention) return are_narrow(node.is(op::kAttention) ? 3 : 4);
    if (node.is(op::kFlashAttention)) return are_narrow(3) && !is_narrow(results[1]);
    if (node.is(op::kFlashAttentionGrad)) return are_narrow(5) && !is_narrow(operands[5]);
    if (lower == lower_scatter) return !is_narrow(operands[0]) && !is_narrow(results[0]);
    return lower != lower_pad && lower != lower_concat;
  }

  PreparedKernel prepare(const KernelSpec& spec) const override {
    const Lower lower = lowering_for(*spec.op);
    if (lower == nullptr) fail("the CUDA back end has no kernel for {}", to_string(spec));
    const bool updates = spec.origin.role == Role::kOptimize || spec.origin.role == Role::kSchedule;
    Sequence sequence(*driver_, updates ? std::optional(faults_.failed()) : std::nullopt);
    return lower({*this, sequence, faults_, tuner_, allows_tf32_, spec,
                  arrays_of(spec.operands, Array::Space::kOperand), arrays_of(spec.results, Array::Space::kResult)});
  }

  void copy(void* destination, const void* source, int64_t bytes) const override {
    if (destination != source && bytes > 0) driver_->copy(Device::Lane::kCompute, destination, source, bytes);
  }

  bool keeps_joined(const Graph& region) const override { return epilogue_of(region) != Product::Epilogue::kNone; }
  int64_t device_memory() const override { return driver_->memory_bytes(); }
  Device& device() const override { return *driver_; }

  void finish() const override {
    driver_->finish(Device::Lane::kCompute);
    faults_.raise();
  }

  bool has_failed() const override { return faults_.has_any(); }

  // Programs for several shapes share their constants, of which quantized weights are the largest.
  Tensor within_reach(const Tensor& constant) const override {
    std::erase_if(uploads_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<void>& known = uploads_[{constant.data(), constant.bytes()}];
    std::shared_ptr<void> memory = known.lock();
    if (!memory) {
      const auto bytes = static_cast<int64_t>(constant.bytes());
      // It holds the original too, so that no other constant takes its address.
      const auto both = std::make_shared<std::pair<Tensor, std::shared_ptr<void>>>(
          constant, driver_->allocate(bytes, Device::Memory::kPrivate));
      known = memory = {both, both->second.get()};
      copy(memory.get(), constant.data(), bytes);
    }
    return {constant.dtype(), constant.shape(), memory};
  }

  Kernel prepare_state_copy(int64_t bytes) const override {
    Sequence sequence(*driver_, faults_.failed());
    const Type type = {DType::kU8, {bytes}};
    if (bytes > 0) launch_conversion(sequence, {type, Array::Space::kResult}, {type, Array::Space::kOperand});
    return sequence.finish().kernel;
  }

  KernelChoices* choices() const override { return &tuner_.choices(); }

 private:
  std::shared_ptr<Driver> driver_;
  bool allows_tf32_;
  mutable Faults faults_;
  mutable Tuner tuner_;
  mutable std::map<std::pair<const void*, size_t>, std::weak_ptr<void>> uploads_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<Driver> driver, bool allows_tf32, bool autotunes) {
  return std::make_unique<CudaBackend>(std::move(driver), allows_tf32, autotunes);
}

std::shared_ptr<Driver> open_driver(int ordinal) { return driver_module().open_driver(ordinal); }

int count_devices() { return driver_module().count_devices(); }

}  // namespace gradloom::cuda
