// The importer's state: the graph being built, and what each ONNX name stands for in it.
#pragma once

#include <unordered_map>

#include "onnx/import/import.h"
#include "reference/evaluate.h"

namespace gradloom::onnx {

// What an ONNX name stands for. An optional is its element, or absent.
struct Item {
  enum class Kind : std::uint8_t { kAbsent, kTensor, kSequence, kBlocked };

  Item() = default;
  Item(Value tensor)
      : kind(tensor ? Kind::kTensor : Kind::kAbsent), values(tensor ? 1 : 0, tensor) {}  // NOLINT(*-explicit-*)
  Item(Kind item_kind, Values elements) : kind(item_kind), values(std::move(elements)) {}
  static Item sequence(Values elements) { return {Kind::kSequence, std::move(elements)}; }

  // Fails if it is no tensor.
  Value tensor() const;

  Kind kind = Kind::kAbsent;
  Values values;
};
using Items = std::vector<Item>;

// An IR graph under construction: the top one, or a region inside it.
class Frame {
 public:
  Frame(Builder& builder, const ImportRequest& request);
  // A region's. Make its own inputs first: what it captures is added after them.
  Frame(Builder& builder, Frame& parent);

  Builder& builder() const { return builder_; }
  bool is_top() const { return parent_ == nullptr; }

  // A value of this or an enclosing frame, as a value of this one.
  Value capture(Value value);
  // The parent's values that the captured inputs stand for.
  const Values& captured() const { return captured_; }

  // The contents of a value, specialising on inputs if need be.
  Tensor evaluate(Value value);
  bool is_constant(Value value);

 private:
  // The parent's value that an input of this frame stands for. Empty if it is one of the region's own.
  Value outer(ValueId input) const;

  Builder& builder_;
  const ImportRequest& request_;
  Frame* parent_ = nullptr;
  reference::LazyEvaluator evaluator_;
  Values captured_;
  Values captures_;
};

// Each reason why a node could not be imported, with the nodes that it applies to.
using Blockers = std::vector<std::pair<std::string, Names>>;

// What all the scopes of one import share.
struct Importer {
  const Model& model;
  const ImportRequest& request;
  std::map<std::string, Value> statistics;
  Blockers blockers;
  int64_t expansions = 0;
};

// One instance of an ONNX graph or function body.
struct Scope {
  Importer& importer;
  Frame& frame;
  const GraphDef& graph;
  const Opsets& opsets;
  Scope* outer = nullptr;  // whose names are visible here; a function's body has none
  const AttributeDefs* call_attributes = nullptr;
  std::string path;  // tells apart instances of the same nodes, in labels and in random streams
  Value key;         // of this frame or an enclosing one
  int depth = 0;
  std::unordered_map<std::string, Item> items;

  // Imports the nodes that `outputs` need, once the graph's inputs are in `items`.
  Items run(const Names& outputs);
  // What a name stands for, in this scope's frame.
  Item find(const std::string& name);
  // The initializer of int4 or uint4 that a name stands for, which `find` refuses. Null if it is anything else.
  const Initializer* find_nibbles(const std::string& name) const;
};

// Thrown to abandon a node whose subgraph has a blocker, which is recorded already.
struct Blocked {};

}  // namespace gradloom::onnx
