// What a back end must offer.
#pragma once

#include <map>

#include "plan/kernel_spec.h"
#include "runtime/device.h"
#include "runtime/task.h"

namespace gradloom {

// A result may be given the memory of an operand of the same size.
struct InPlace {
  int result;
  int operand;

  bool operator==(const InPlace&) const = default;
};

struct PreparedKernel {
  Kernel kernel;
  int64_t scratch_bytes = 0;
  std::vector<InPlace> in_place;  // in order of preference
  std::string slow_path;          // if it is not a tuned kernel, what it is instead
  int64_t launches = 1;           // that it queues on a device
  bool waits = false;             // for what is queued on a device, so that it cannot be captured
};

// Processors that each run kernels of their own, and keep some bytes near them from one to the next.
struct Cores {
  int count = 0;
  int64_t cache_bytes = 0;
};

// For each call into a library, which of its kernels was found fastest.
using KernelChoices = std::map<std::string, int>;

class Backend {
 public:
  virtual ~Backend() = default;

  // Whether it has a kernel for this composite node. Others are decomposed.
  virtual bool keeps(const Graph& graph, const Node& node) const = 0;
  // Whether its kernel for this node, which computes in f32, can itself read and write these types, of which some are
  // 16-bit floats. It is then given the node as a fused one: see ops/storage.h.
  virtual bool converts(const Node& node, const Types& operands, const Types& results) const = 0;
  // For any node of a legalized graph, but constants, views and control flow, which the planner sees to.
  virtual PreparedKernel prepare(const KernelSpec& spec) const = 0;
  virtual void copy(void* destination, const void* source, int64_t bytes) const = 0;

  // Whether a masked product of such factors is faster than the whole one.
  virtual bool skips_rows(DType /*factors*/) const { return false; }
  // Whether it can run this region, of a product and a fused kernel, as one.
  virtual bool keeps_joined(const Graph& /*region*/) const { return false; }
  // That of the accelerator that its kernels run on, or 0.
  virtual int64_t device_memory() const { return 0; }
  // A back end that has some can also prepare an independent scan.
  virtual Cores cores() const { return {}; }

  // Where kernels and copies are queued.
  virtual Device& device() const { return host_device(); }
  // Waits for what is queued. Fails if a kernel met an index that is out of range.
  virtual void finish() const {}
  // Whether that would fail, as far as is known without waiting.
  virtual bool has_failed() const { return false; }
  // A constant, where kernels can read it.
  virtual Tensor within_reach(const Tensor& constant) const { return constant; }
  // Copies its operand over some state, unless a kernel has failed.
  virtual Kernel prepare_state_copy(int64_t bytes) const {
    return [this, bytes](const Buffers& b) { copy(b.results[0], b.operands[0], bytes); };
  }
  // Null unless it can choose kernels by timing them.
  virtual KernelChoices* choices() const { return nullptr; }
};

// For a back end that adds something to another, which must outlive it.
class WrappingBackend : public Backend {
 public:
  explicit WrappingBackend(const Backend& inner) : inner_(inner) {}

  bool keeps(const Graph& graph, const Node& node) const override { return inner_.keeps(graph, node); }
  bool converts(const Node& node, const Types& operands, const Types& results) const override {
    return inner_.converts(node, operands, results);
  }
  void copy(void* destination, const void* source, int64_t bytes) const override {
    inner_.copy(destination, source, bytes);
  }
  bool skips_rows(DType factors) const override { return inner_.skips_rows(factors); }
  bool keeps_joined(const Graph& region) const override { return inner_.keeps_joined(region); }
  int64_t device_memory() const override { return inner_.device_memory(); }
  Cores cores() const override { return inner_.cores(); }
  Device& device() const override { return inner_.device(); }
  void finish() const override { inner_.finish(); }
  bool has_failed() const override { return inner_.has_failed(); }
  Tensor within_reach(const Tensor& constant) const override { return inner_.within_reach(constant); }
  Kernel prepare_state_copy(int64_t bytes) const override {
    return is_host(device()) ? Backend::prepare_state_copy(bytes) : inner_.prepare_state_copy(bytes);
  }
  KernelChoices* choices() const override { return inner_.choices(); }

 protected:
  const Backend& inner() const { return inner_; }

 private:
  const Backend& inner_;
};

}  // namespace gradloom
