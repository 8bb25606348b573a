// The ONNX nodes for each operator that is left after lowering.
#pragma once

#include "ir/graph.h"
#include "onnx/format/model.h"

namespace gradloom::onnx {

// Hands out names that no other tensor of the model has, in any of its graphs.
class Namer {
 public:
  // Fails on a name that is there twice.
  explicit Namer(const Names& reserved);
  std::string fresh(const std::string& stem);

 private:
  std::set<std::string> reserved_;
  int64_t count_ = 0;
};

// Appends nodes of one origin to a graph.
struct NodeWriter {
  GraphDef& graph;
  Namer& namer;
  Origin origin;

  Names add_multiple(const std::string& op_type, Names inputs, size_t outputs, AttributeDefs attributes = {}) const;
  std::string add(const std::string& op_type, Names inputs, AttributeDefs attributes = {}) const {
    return add_multiple(op_type, std::move(inputs), 1, std::move(attributes))[0];
  }
};

// What a value of the IR is called.
struct Emitted {
  std::string name;
  // For a broadcast: the tensor that it repeats, shaped for NumPy's rule, which saves expanding it.
  std::string unexpanded;
  bool is_scalar = false;  // whether compact() has no axes

  const std::string& compact() const { return unexpanded.empty() ? name : unexpanded; }
};

// For a node of `graph` that has no regions.
std::vector<Emitted> emit_operator(const NodeWriter& out, const Graph& graph, const Node& node,
                                   const std::vector<Emitted>& operands);

}  // namespace gradloom::onnx
