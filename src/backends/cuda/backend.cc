#include "backends/cuda/backend.h"

#include "ir/op.h"

namespace gradloom::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(std::shared_ptr<Driver> driver) : driver_(std::move(driver)) {}

  bool keeps(const Graph& /*graph*/, const Node& /*node*/) const override { return false; }
  bool converts(const Node& /*node*/, const Types& /*operands*/, const Types& /*results*/) const override {
    return false;
  }
  PreparedKernel prepare(const Graph& /*graph*/, const Node& node) const override {
    fail("the CUDA back end has no kernel for {}", node.op->name);
  }
  void copy(void* destination, const void* source, int64_t bytes) const override {
    driver_->copy(Device::Lane::kCompute, destination, source, bytes);
  }
  Device* device() const override { return driver_.get(); }
  void finish() const override { driver_->finish(Device::Lane::kCompute); }

 private:
  std::shared_ptr<Driver> driver_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<Driver> driver, bool /*allows_tf32*/) {
  return std::make_unique<CudaBackend>(std::move(driver));
}

}  // namespace gradloom::cuda
