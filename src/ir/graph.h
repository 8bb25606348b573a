// The IR: pure SSA over statically shaped tensors. A graph is made by a Builder, and never edited afterwards.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "base/lists.h"
#include "ir/attributes.h"

namespace gradloom {

struct Op;
struct Graph;

// Dense, in order of definition, so that every walk is repeatable and a side table is a vector.
using ValueId = int;
using ValueIds = std::vector<ValueId>;
using Types = std::vector<Type>;

// The body of a call, a branch or a loop. It is closed: what it captures is an operand of its node.
using Region = std::shared_ptr<const Graph>;
using Regions = std::vector<Region>;

// The part of the training step that a node belongs to.
enum class Role : std::uint8_t { kForward, kLoss, kBackward, kRecompute, kOptimize, kSchedule, kCommunicate };

// Why a node exists and where it runs. A node made by a rewrite inherits this from the one that it replaces.
struct Origin {
  Role role = Role::kForward;
  int placement = 0;   // the group of devices
  std::string source;  // the model's node or parameter, for messages and profiles

  bool operator==(const Origin&) const = default;
};

struct Node {
  const Op* op = nullptr;
  ValueIds operands;
  ValueIds results;
  Attributes attributes;
  Regions regions;
  Origin origin;

  bool is(const Op& other) const { return op == &other; }
};

struct Graph {
  static constexpr int kNoProducer = -1;
  struct Definition {
    Type type;
    int producer = kNoProducer;  // an index into `nodes`; an input has none
  };

  // Deques, so that a reference to a node or a type stays good while a builder appends.
  std::deque<Definition> values;
  std::deque<Node> nodes;  // each after the producers of its operands
  ValueIds inputs;
  std::vector<std::string> input_names;  // for people; may be empty strings
  ValueIds outputs;

  const Type& type(ValueId value) const { return values[value].type; }
  Types types(const ValueIds& ids) const;
  const Node* producer(ValueId value) const;
  // For each value, how many operands and outputs refer to it.
  std::vector<int> use_counts() const;
};

inline Region make_region(Graph graph) { return std::make_shared<const Graph>(std::move(graph)); }

}  // namespace gradloom
