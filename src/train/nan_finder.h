#pragma once

#include "network/network.h"
#include "plan/backend.h"

namespace gradloom {

// In rising order of blame.
enum class Fault : std::uint8_t { kNone, kMinusInfinity, kInfinity, kNan };

Fault fault_of(double number);
// The worst among its elements.
Fault fault_in(const Tensor& tensor);
const char* name_of(Fault fault);

// A back end that follows NaNs and infinities through another's kernels, each of which should be a single operator.
//
// To make one is no fault: a mask's -inf ends in a softmax, and a Where drops the branch that it does not choose. So
// each result that holds one remembers where it came from, and only what reaches the loss or the state is reported.
class NanFinder final : public WrappingBackend {
 public:
  explicit NanFinder(const Backend& backend) : WrappingBackend(backend) {}

  PreparedKernel prepare(const KernelSpec& spec) const override;
  void copy(void* destination, const void* source, int64_t bytes) const override;

  // Looks for those that are there already. `samples` are the batch's.
  void begin_step(const Network& network, const State& state, const LoadedBatch& loaded,
                  std::span<const int64_t> samples);
  // Where the loss or a new weight got its NaN or infinity, or nothing if all are finite.
  std::optional<std::string> end_step(const Network& network, const State& state, double loss) const;

 private:
  struct Taint {
    const std::byte* begin;
    const std::byte* end;
    Fault fault;
    std::string cause;
  };
  struct Operator;

  const Taint* worst_in(const void* memory, int64_t bytes) const;
  void mark(const void* memory, int64_t bytes, Fault fault, std::string cause) const;
  void follow(const Operator& op, const Buffers& buffers) const;

  mutable std::vector<Taint> taints_;
  mutable std::string loss_cause_;
};

}  // namespace gradloom
