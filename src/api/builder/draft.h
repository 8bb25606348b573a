// A model while it is being built.
#pragma once

#include <array>

#include "gradloom/builder.h"
#include "ir/builder.h"
#include "onnx/format/model.h"

namespace gradloom {

// Each node is imported as it is added, which checks it and gives its types. That is done for two batch sizes, and a
// length that differs between them is dynamic.
class ModelDraft : public std::enable_shared_from_this<ModelDraft> {
 public:
  // The types of a symbol at those two sizes.
  using Probes = std::array<Type, 2>;

  explicit ModelDraft(std::uint64_t seed);
  // Fails on an empty symbol.
  static ModelDraft& of(const Symbol& symbol);

  std::uint64_t seed() const { return seed_; }
  std::vector<Probes> probes(const Symbols& symbols) const;

  Symbol input(const std::string& name, const Type& type);
  Symbol constant(Tensor value);
  // The one of that name, if there is one of that type. Only a new one calls `make`.
  Symbol parameter(const std::string& name, const Type& type, const std::function<Tensor()>& make);
  // The node's operator and attributes are set already.
  Symbols add(onnx::NodeDef node, const Symbols& inputs, size_t outputs);
  Symbol add(const std::string& op, const Symbols& inputs) { return add({.op_type = op}, inputs, 1)[0]; }

  // Runs `body` on inputs of these types. Its symbols are of no use afterwards.
  onnx::GraphDef subgraph(const std::vector<Probes>& inputs, const ModelBuilder::Body& body);
  Symbols call(const std::string& name, const Symbols& arguments, const ModelBuilder::Body& body);
  void define(CustomOperator op);

  // Runs `work` with these entries in the metadata of all that it adds, and takes all that back if it fails.
  void scope(const onnx::Metadata& entries, const std::function<void()>& work);

  // The same without entries, for work that gives a result.
  template <class Add>
  auto atomically(const Add& add) {
    decltype(add()) result;
    scope({}, [&] { result = add(); });
    return result;
  }

  onnx::Model finish(const std::vector<std::pair<std::string, Symbol>>& outputs) const;

 private:
  using ProbeValues = std::array<Value, 2>;

  const ProbeValues& values_of(const Symbol& symbol) const;
  Symbol symbol(const std::string& name);
  onnx::Port port_of(const std::string& name, const Symbol& symbol) const;
  Symbol declare(const std::string& name, const Probes& types);
  std::string fresh_name(const std::string& stem);
  void check_new(const std::string& name) const;
  void forget_nodes(size_t first);

  std::uint64_t seed_;
  onnx::Model model_;  // whose graph's nodes are those of every open body, the innermost last
  std::array<Builder, 2> probes_;
  std::map<std::string, ProbeValues> values_;    // of the symbols that can be read now
  std::map<std::string, onnx::Names> captures_;  // what each function takes after its arguments
  onnx::Metadata metadata_;
  int64_t count_ = 0;
};

}  // namespace gradloom
