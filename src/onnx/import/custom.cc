#include "onnx/import/custom.h"

#include <atomic>

namespace gradloom::onnx {
namespace {

NodeAttributes attributes_of(const Context& n) {
  NodeAttributes attributes;
  for (const auto& [name, attribute] : n.attributes()) {
    n.disregard({name});  // its own code answers for it
    const auto copy = [&]<class T>(const T& value) {
      if constexpr (std::is_constructible_v<NodeAttribute, T>) {
        attributes[name] = value;
      } else {
        fail("its attribute '{}' is of a kind that a custom operator cannot take", name);
      }
    };
    std::visit(copy, attribute);
  }
  return attributes;
}

}  // namespace

Values CustomDefinition::expand(const Context& n, const std::string& place) {
  static std::atomic<int64_t> count = 0;
  std::unique_lock lock(mutex_);
  const HostOp& op = instances_.try_emplace(place, op_, attributes_of(n), strf("custom_{}", count++)).first->second;
  lock.unlock();
  return n.builder().add_multiple(op, n.inputs());
}

void define_operator(Model& model, CustomOperator op) {
  if (op.name.empty() || op.domain.empty() || op.domain.starts_with("ai.onnx") || !op.forward) {
    throw UsageError("a custom operator needs a name, a domain other than ONNX's own, and a forward function");
  }
  const std::string key = function_key(op.domain, op.name, "");
  model.custom_operators[key] = std::make_shared<CustomDefinition>(std::move(op));
}

}  // namespace gradloom::onnx
