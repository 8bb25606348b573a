// Which nodes read each tensor of a model, in subgraphs and local functions too.
#pragma once

#include "onnx/editor.h"

namespace gradloom::onnx {

struct Use {
  const GraphDef* graph = nullptr;
  const NodeDef* node = nullptr;
  int64_t input = 0;

  // Whether the node is one of these standard operators.
  bool is(std::initializer_list<std::string_view> operators) const { return is_any(*node, operators); }
  bool is_statistic() const { return node->is("BatchNormalization") && input >= 3; }
  // Whether the input configures the node, or loses its fraction there.
  bool is_setting() const;
};
using UseList = std::vector<Use>;

// Holds pointers into the model, so it is stale once nodes change.
class Uses {
 public:
  explicit Uses(const Model& model);

  // The nodes that name a tensor of the top-level graph.
  UseList direct(const std::string& name) const { return direct({&model_.graph, name}); }
  // The nodes that compute with it, past calls and past operators that only move or convert its elements.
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

 private:
  // A tensor: the graph that defines it, and its name there.
  using Key = std::pair<const GraphDef*, std::string>;
  using Owners = std::map<std::string, const GraphDef*>;

  void add(const GraphDef& graph, Owners& owners);
  UseList direct(const Key& key) const;

  const Model& model_;
  std::multimap<Key, Use> readers_;
  std::map<Key, const NodeDef*> producers_;
};

}  // namespace gradloom::onnx
