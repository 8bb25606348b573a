// Which nodes read each tensor of a model, in subgraphs and local functions too.
#pragma once

#include "onnx/format/editor.h"

namespace gradloom::onnx {

struct Use {
  const GraphDef* graph = nullptr;
  const NodeDef* node = nullptr;
  int64_t input = 0;

  // Whether the node is one of these standard operators.
  bool is(std::initializer_list<std::string_view> operators) const { return is_any(*node, operators); }
  // Whether the node multiplies its first input by a matrix of packed codes, which is its second.
  bool is_packed_product() const { return node->is_microsoft("MatMulNBits") || node->is_microsoft("MatMulBnb4"); }
  bool is_statistic() const { return node->is("BatchNormalization") && input >= 3; }
  // Whether the input configures the node, or loses its fraction there.
  bool is_setting() const;
  // Whether the node only moves or converts the input's elements.
  bool only_moves() const;
  // Another input of the same node.
  Use at(int64_t other) const { return {graph, node, other}; }
  // The other operand of a node that has two.
  Use other() const { return at(input == 0 ? 1 : 0); }
};
using UseList = std::vector<Use>;

// Holds pointers into the model, so it is stale once nodes change.
class Uses {
 public:
  explicit Uses(const Model& model);

  // The nodes that name a tensor of the top-level graph.
  UseList direct(const std::string& name) const { return direct({&model_.graph, name}); }
  // The nodes that compute with it: past calls, into loops that leave it as it is, and past operators that only move or
  // convert its elements.
  UseList of(const std::string& name) const { return follow(direct(name)); }
  UseList follow(UseList uses) const;
  // The nodes that name the first output of a use's node.
  UseList readers(const Use& use) const;
  // The nodes that compute with the first output of a use's node.
  UseList after(const Use& use) const { return follow(readers(use)); }
  // Whether one of these operators is at most `steps` nodes after a use's node.
  bool leads_to(const Use& use, std::initializer_list<std::string_view> operators, int steps) const;

  // The node that computes an input of a use's node. Null if there is none.
  const NodeDef* producer(const Use& use, size_t input) const;
  // The first input of the node that computed the elements which are used, whatever has moved them since.
  std::optional<Use> origin(const Use& use) const;
  // The name of the top-level initializer whose elements are used. Empty if they are computed.
  std::string stored(const Use& use) const;
  // Whether what is used depends on the contents of the model's inputs.
  bool varies(const Use& use) const;

 private:
  // A tensor: the graph that defines it, and its name there.
  using Key = std::pair<const GraphDef*, std::string>;
  struct Definition {
    const NodeDef* producer = nullptr;
    bool varies = false;
  };
  using Definitions = std::map<Key, Definition>;

  void add(const GraphDef& graph, const Flags& varying_inputs, int depth);
  bool add_bodies(const Use& first, int depth);
  const GraphDef* function_of(const NodeDef& node) const;
  const GraphDef* body_that_sees(const Use& use) const;
  const Definitions::value_type* find(const Use& use) const;
  Use first_move(Use use) const;
  UseList direct(const Key& key) const;

  const Model& model_;
  std::multimap<Key, Use> readers_;
  Definitions definitions_;
  std::map<const GraphDef*, const GraphDef*> outer_;  // null for the top-level graph and for a function
};

}  // namespace gradloom::onnx
