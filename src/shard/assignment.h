// A signature for every node of a graph, along one axis of the mesh. It is found by spreading a split from a value to
// all that can share it, forwards and backwards. Whatever it comes to is right, because a value is resharded wherever a
// reader wants another layout than it has. Only the cost differs.
#pragma once

#include <map>

#include "shard/signatures.h"

namespace gradloom {

class Assignment {
 public:
  // What one spreading has changed.
  struct Reach {
    std::vector<int> nodes;
    ValueIds inputs;
  };

  // Everything starts whole. The graph must outlive it.
  explicit Assignment(const Graph& graph);

  // From now on it splits no axis of a slot that `other` splits.
  void avoid(const Assignment& other) { other_ = &other; }
  void fix(ValueId input, const Layout& layout) { layouts_[input] = layout; }
  // Lets an input take the first split that reaches it.
  void open(ValueId input) { is_open_[input] = true; }
  // Lets an input be split along this axis only.
  void pin(ValueId input, int64_t axis) { pins_[input] = axis; }
  bool is_open(ValueId input) const { return is_open_[input]; }

  // Gives signatures to the nodes that have none, as far as this layout of this value leads.
  Reach spread(ValueId value, const Layout& layout);
  void undo(const Reach& reach);

  const Layout& of(ValueId value) const { return layouts_[value]; }
  Layout of(int node, size_t slot) const { return signatures_[node].empty() ? Layout() : signatures_[node][slot]; }
  // That of a scan's region, if it is split.
  const Assignment* inside(int node) const {
    return bodies_.contains(node) && !signatures_[node].empty() ? bodies_.at(node).get() : nullptr;
  }

  struct Use {
    int node;
    size_t slot;
  };
  const std::vector<Use>& uses(ValueId value) const { return uses_[value]; }

 private:
  using Offers = std::deque<std::pair<ValueId, Layout>>;

  void offer_split(ValueId value, const Layout& split, Offers& offers, Reach& reach);
  void offer_partial(ValueId value, Offers& offers, Reach& reach);
  bool is_worth_keeping_partial(const Node& node, const Layouts& signature, ValueId value) const;
  void assign(int index, const std::optional<Layouts>& signature, Offers& offers, Reach& reach);
  std::optional<Layouts> scan_signature(int index, size_t slot, Layout split);
  bool needs_exchange() const;
  bool is_against_input(ValueId value, const Layout& wanted) const;

  const Graph& graph_;
  const Assignment* other_ = nullptr;
  std::vector<std::vector<Use>> uses_;  // by value
  Layouts layouts_;                     // by value
  Flags is_open_;
  std::map<ValueId, int64_t> pins_;
  std::vector<Layouts> signatures_;  // by node; empty if all is whole
  std::map<int, std::shared_ptr<Assignment>> bodies_;
};

// Whether ranks must exchange something to turn one layout into another.
inline bool needs_exchange(const Layout& from, const Layout& to) { return from != to && !from.is_whole(); }

// Readies a step to be split. Batch norm is taken apart, so that its sums can span the ranks. Each reader of a
// broadcast or an iota gets its own, since they may want different splits.
Graph prepare_for_splitting(const Graph& graph);

}  // namespace gradloom
