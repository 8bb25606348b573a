#include "train/nan_finder.h"

#include <cmath>

#include "train/best.h"

namespace gradloom {
namespace {

Fault fault_in(const void* memory, const Type& type) {
  Fault worst = Fault::kNone;
  if (!is_float(type.dtype)) return worst;
  visit_dtype(type.dtype, [&]<class T>() {
    for (const T element : std::span(static_cast<const T*>(memory), element_count(type.shape))) {
      const auto number = static_cast<double>(static_cast<Arithmetic<T>>(element));
      if (!std::isfinite(number)) worst = std::max(worst, fault_of(number));
    }
  });
  return worst;
}

std::string describe_kernel(const KernelSpec& spec) {
  const std::string& source = spec.origin.source;
  const Role role = spec.origin.role;
  std::string subject = source == "loss" || source.empty() ? "the loss" : strf("node '{}'", source);
  if (role == Role::kBackward) subject = "the gradient of " + subject;
  if (role == Role::kOptimize || role == Role::kSchedule) {
    subject = source.empty() ? "the optimizer" : strf("the update of '{}'", source);
  }
  return strf("{} ({})", subject, spec.op->name);
}

}  // namespace

Fault fault_of(double number) {
  if (std::isfinite(number)) return Fault::kNone;
  return std::isnan(number) ? Fault::kNan : number > 0 ? Fault::kInfinity : Fault::kMinusInfinity;
}

Fault fault_in(const Tensor& tensor) { return fault_in(tensor.data(), type_of(tensor)); }

const char* name_of(Fault fault) {
  return fault == Fault::kNan ? "NaN" : fault == Fault::kInfinity ? "infinity" : "-infinity";
}

struct NanFinder::Operator {
  std::string name;
  Types operands;
  Types results;
  Fault constants = Fault::kNone;  // the worst among its constant operands
  bool is_forward;
};

PreparedKernel NanFinder::prepare(const KernelSpec& spec) const {
  Operator op = {describe_kernel(spec), spec.operands, spec.results, Fault::kNone, spec.origin.role <= Role::kLoss};
  for (const Tensor& constant : spec.constants) op.constants = std::max(op.constants, fault_in(constant));
  PreparedKernel prepared = inner().prepare(spec);
  prepared.kernel = [this, op = std::move(op), kernel = std::move(prepared.kernel)](const Buffers& buffers) {
    kernel(buffers);
    follow(op, buffers);
  };
  return prepared;
}

void NanFinder::copy(void* destination, const void* source, int64_t bytes) const {
  inner().copy(destination, source, bytes);
  const Taint* taint = worst_in(source, bytes);
  mark(destination, bytes, taint ? taint->fault : Fault::kNone, taint ? taint->cause : "");
}

const NanFinder::Taint* NanFinder::worst_in(const void* memory, int64_t bytes) const {
  const auto* begin = static_cast<const std::byte*>(memory);
  const Taint* worst = nullptr;
  for (const Taint& taint : taints_) {
    if (taint.begin < begin + bytes && begin < taint.end && (!worst || taint.fault > worst->fault)) worst = &taint;
  }
  return worst;
}

void NanFinder::mark(const void* memory, int64_t bytes, Fault fault, std::string cause) const {
  const auto* begin = static_cast<const std::byte*>(memory);
  std::erase_if(taints_, [&](const Taint& taint) { return taint.begin < begin + bytes && begin < taint.end; });
  if (fault != Fault::kNone) taints_.push_back({begin, begin + bytes, fault, std::move(cause)});
}

void NanFinder::follow(const Operator& op, const Buffers& buffers) const {
  Fault given = op.constants;
  std::string cause = given == Fault::kNone ? "" : strf("a constant of {} holds {}", op.name, name_of(given));
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const Taint* taint = worst_in(buffers.operands[i], op.operands[i].bytes());
    if (taint && taint->fault > given) std::tie(given, cause) = std::tie(taint->fault, taint->cause);
  }
  for (size_t i = 0; i < op.results.size(); ++i) {
    const Fault made = fault_in(buffers.results[i], op.results[i]);
    std::string story = cause;
    if (made != Fault::kNone && given == Fault::kNone)
      story = strf("{} made {} from finite numbers", op.name, name_of(made));
    if (made == Fault::kNan && given != Fault::kNone && given != Fault::kNan)
      story += strf(", and {} made NaN of that", op.name);
    // The loss is the last single number that the forward pass makes.
    if (made != Fault::kNone && op.is_forward && element_count(op.results[i].shape) == 1) loss_cause_ = story;
    mark(buffers.results[i], op.results[i].bytes(), made, std::move(story));
  }
}

void NanFinder::begin_step(const Network& network, const State& state, const LoadedBatch& loaded,
                           std::span<const int64_t> samples) {
  taints_.clear();
  loss_cause_ = "no operator was seen to make it";
  for (const Weight& weight : network.weights()) {
    if (!weight.is_state()) continue;
    const Tensor& value = state.at(weight.key());
    const Fault fault = fault_in(value);
    mark(value.data(), type_of(value).bytes(), fault,
         strf("the weight '{}' already held {}", weight.name, name_of(fault)));
  }
  for (size_t i = 0; i < loaded.batch.types.size(); ++i) {
    Type sample = loaded.batch.types[i];
    const int64_t count = loaded.has_samples[i] ? std::exchange(sample.shape[0], 1) : 1;
    for (int64_t row = 0; row < count; ++row) {
      const void* memory = static_cast<const std::byte*>(loaded.batch.data[i]) + row * sample.bytes();
      const Fault fault = fault_in(memory, sample);
      mark(memory, sample.bytes(), fault,
           strf("the array '{}' already held {} in sample {} (counting from 0)", network.ports()[i].name,
                name_of(fault), samples[row]));
    }
  }
}

std::optional<std::string> NanFinder::end_step(const Network& network, const State& state, double loss) const {
  if (!std::isfinite(loss)) return strf("the loss is {}: {}", name_of(fault_of(loss)), loss_cause_);
  for (const Weight& weight : network.weights()) {
    if (!can_change(weight)) continue;
    const Tensor& value = state.at(weight.key());
    if (const Taint* taint = worst_in(value.data(), type_of(value).bytes())) {
      return strf("'{}' holds {}: {}", weight.name, name_of(taint->fault), taint->cause);
    }
  }
  return std::nullopt;
}

}  // namespace gradloom
