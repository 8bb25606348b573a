#include "cuda/harness.h"

#include <cstring>

#include "backends/cuda/backend.h"
#include "cuda/host/host_driver.h"
#include "ops/movement.h"
#include "ops/storage.h"

namespace gradloom::test {
namespace {

constexpr int kPoison = 0xff;  // NaN in every float type
constexpr int64_t kGuardBytes = 256;

// A tensor's place in private memory, between guards.
class Guarded {
 public:
  Guarded(Device& device, Type type, int64_t shift, const Tensor* contents = nullptr)
      : device_(&device),
        type_(std::move(type)),
        before_(kGuardBytes + shift * size_of(type_.dtype)),
        image_(before_ + type_.bytes() + kGuardBytes, kPoison),
        memory_(device.allocate(std::ssize(image_), Device::Memory::kPrivate)) {
    if (contents != nullptr && type_.size() > 0) std::memcpy(&image_[before_], contents->data(), type_.bytes());
    device.copy(Device::Lane::kCompute, memory_.get(), image_.data(), std::ssize(image_));
  }

  void* address() const { return static_cast<std::byte*>(memory_.get()) + before_; }

  Tensor read() {
    device_->copy(Device::Lane::kCompute, image_.data(), memory_.get(), std::ssize(image_));
    check(std::count(image_.begin(), image_.begin() + before_, kPoison) == before_ &&
              std::count(image_.end() - kGuardBytes, image_.end(), kPoison) == kGuardBytes,
          "a buffer was overrun");
    Tensor tensor = uninitialized(type_);
    if (type_.size() > 0) std::memcpy(tensor.data(), &image_[before_], type_.bytes());
    return tensor;
  }

 private:
  Device* device_;
  Type type_;
  int64_t before_;
  std::vector<std::uint8_t> image_;
  std::shared_ptr<void> memory_;
};

std::vector<void*> addresses_of(const std::vector<Guarded>& buffers) {
  std::vector<void*> addresses;
  for (const Guarded& buffer : buffers) addresses.push_back(buffer.address());
  return addresses;
}

}  // namespace

void PrintTo(Target target, std::ostream* out) {
  *out << (target == Target::kHost ? "Host" : target == Target::kGpu ? "Gpu" : "HostWithoutLibraries");
}

void OnDriver::SetUp() {
  if (GetParam() != Target::kGpu) {
    const bool has_libraries = GetParam() == Target::kHost;
    driver_ = open_host_driver({.seed = has_libraries ? 1U : 2U, .has_libraries = has_libraries});
    return;
  }
  try {
    driver_ = cuda::open_driver(0);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
}

void OnBackend::SetUp() {
  OnDriver::SetUp();
  if (driver_) backend_ = cuda::make_backend(driver_, false, false);
}

Compiled OnBackend::compile(const Graph& graph, const RunOptions& options, const StateUpdates& updates) {
  Compiler compiler(*backend_, options);
  return compiler.plan(compiler.lower(graph), updates);
}

Tensors OnBackend::run(Compiled& compiled, const Tensors& inputs, int64_t shift, const StateUpdates& updates) {
  Tensors outputs = run_unchecked(compiled, inputs, shift, updates);
  backend_->finish();
  return outputs;
}

Tensors OnBackend::run_unchecked(Compiled& compiled, const Tensors& inputs, int64_t shift,
                                 const StateUpdates& updates) {
  std::vector<Guarded> given, made;
  for (const Tensor& input : inputs) given.emplace_back(*driver_, type_of(input), shift, &input);
  for (const Type& type : compiled.graph.types(compiled.graph.outputs)) made.emplace_back(*driver_, type, shift);
  Flags is_state(inputs.size());
  for (const auto& [output, input] : updates) {
    made[output] = given[input];
    is_state[input] = true;
  }
  Guarded arena(*driver_, {DType::kU8, {compiled.plan.task.arena_bytes()}}, 0);

  compiled.plan.task.run(addresses_of(given), addresses_of(made), arena.address());
  driver_->finish(Device::Lane::kCompute);

  arena.read();
  for (size_t i = 0; i < inputs.size(); ++i) {
    check(is_state[i] || identical(given[i].read(), inputs[i]), "input {} was written to", i);
  }
  Tensors outputs;
  for (Guarded& output : made) outputs.push_back(output.read());
  return outputs;
}

void OnBackend::expect(std::string label, Compiled compiled, Tensors inputs, Tensors outputs, double tolerance) {
  expectations_.push_back({std::move(label), std::move(compiled), std::move(inputs), std::move(outputs), tolerance});
}

void OnBackend::expect_exact(std::string label, const Graph& graph, const Tensors& inputs) {
  double rounding = 0;
  for (const Type& type : graph.types(chain(graph.inputs, graph.outputs))) {
    rounding = std::max(rounding, rounding_of(type.dtype));
  }
  Compiled compiled = with_context(label, [&] { return compile(graph); });
  expect(std::move(label), std::move(compiled), inputs, exact_outputs(graph, inputs), rounding);
}

void OnBackend::check_all() {
  ASSERT_FALSE(expectations_.empty());
  for (auto& [label, compiled, inputs, outputs, tolerance] : std::exchange(expectations_, {})) {
    SCOPED_TRACE(label);
    const Tensors found = run(compiled, inputs);
    EXPECT_TRUE(all_close(found, outputs, tolerance, tolerance, tolerance));
    EXPECT_TRUE(std::ranges::equal(run(compiled, inputs, 1), found, identical)) << "alignment changed the bits";
  }
}

std::vector<std::string> kernel_names(const Compiled& compiled) {
  std::vector<std::string> names;
  for (const KernelSpec& kernel : compiled.plan.kernels) {
    std::vector<std::string_view> parts;
    for (const Node& node : kernel.is_compound() ? kernel.regions[0]->nodes : std::deque<Node>()) {
      if (!node.is(op::kReshape)) parts.push_back(core_of(node).op->name);
    }
    names.push_back(parts.empty() ? std::string(kernel.op->name) : join(parts, "+"));
  }
  return names;
}

double rounding_of(DType dtype) {
  return dtype == DType::kBF16 ? 1.6e-2 : dtype == DType::kF16 ? 2e-3 : dtype == DType::kF32 ? 2e-6 : 1e-13;
}

}  // namespace gradloom::test
