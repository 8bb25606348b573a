// An ONNX model as plain structs. Only the sources in this folder know protobuf.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "base/lists.h"
#include "base/tensor.h"
#include "onnx/format/keys.h"

namespace gradloom::onnx {

// The versions of the standard operator set that can be imported.
constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 29;

using Names = std::vector<std::string>;
using Metadata = std::map<std::string, std::string>;
// The version of each operator set, by domain. The standard one's domain is "".
using Opsets = std::map<std::string, int64_t>;

// How deeply graphs inside nodes, and function calls, may be nested.
constexpr int kMaxNesting = 32;

struct GraphDef;

// In a function's body: the value of the caller's attribute of this name.
struct AttributeReference {
  std::string name;
};
// What gradloom cannot hold, such as a tensor of strings. It is an error only if it is needed.
struct Unreadable {
  std::string reason;
};
using AttributeDef = std::variant<int64_t, double, std::string, Tensor, Ints, std::vector<double>, Names,
                                  std::shared_ptr<const GraphDef>, AttributeReference, Unreadable>;
using AttributeDefs = std::map<std::string, AttributeDef>;

struct NodeDef {
  std::string name;
  std::string domain;
  std::string op_type;
  std::string overload;
  Names inputs;  // an empty name is an optional input or output that is left out
  Names outputs;
  AttributeDefs attributes;
  Metadata metadata;

  // Whether it is this operator of the standard domain.
  bool is(std::string_view standard_op) const { return domain.empty() && op_type == standard_op; }
  bool is_microsoft(std::string_view op) const { return domain == "com.microsoft" && op_type == op; }
  // Its name, or failing that its first output's.
  const std::string& label() const;
  bool defines_any(const std::set<std::string>& names) const;
  std::vector<const GraphDef*> subgraphs() const;
  // Its inputs, and the names that its subgraphs take from outside.
  Names reads() const;
  bool reads_any(const std::set<std::string>& names) const;
};

// A graph's input or output, as declared.
struct Port {
  static constexpr int64_t kDynamic = gradloom::kDynamic;

  std::string name;
  std::optional<DType> dtype;  // none if it is undeclared, or no tensor of a type that gradloom has
  std::optional<Shape> shape;
  Names axis_names;  // for each axis of the shape; empty strings where it has none
  Metadata metadata;
};

// The type of a tensor of int4 or uint4.
struct Nibbles {
  Shape shape;
  bool is_signed = false;
};

struct Initializer {
  Tensor value;
  Metadata metadata;
  std::optional<Nibbles> nibbles;  // if it holds those, its value is the file's bytes, with two of them in each
};

// An input that has an initializer as its default.
struct DefaultedInput {
  Port port;
  std::optional<Initializer> set_aside;  // while data overrides it, and it is among the graph's inputs
};

struct GraphDef {
  std::vector<Port> inputs;  // at the top level, without those that are initializers too
  std::vector<Port> outputs;
  std::map<std::string, Initializer> initializers;
  std::map<std::string, Unreadable> unreadable_initializers;
  std::vector<NodeDef> nodes;                    // each after the nodes whose outputs it reads
  std::vector<DefaultedInput> defaulted_inputs;  // only at the top level
};

struct FunctionDef {
  GraphDef body;
  Names attributes;  // that a call may give
  AttributeDefs defaults;
  Opsets opsets;
};

// The file as it was read, less its weights' bytes. It is what a trained model is written into.
struct Source;
class CustomDefinition;

struct Model {
  std::string path;  // empty unless it was read from a file
  Names data_files;  // the paths that its external data was read from
  std::string producer;
  Metadata metadata;  // what is added or changed here is written too
  Opsets opsets;
  GraphDef graph;
  std::map<std::string, FunctionDef> functions;  // by function_key
  std::shared_ptr<const Source> source;
  std::map<std::string, std::shared_ptr<CustomDefinition>> custom_operators;  // by function_key
  Arrays adapter;  // the low-rank factors that training merged into it

  // The version of the standard operator set, or 0 if it names none.
  int64_t opset() const { return opsets.contains("") ? opsets.at("") : 0; }
  // For messages.
  std::string label() const { return path.empty() ? "the model" : path; }
};

inline std::string function_key(const std::string& domain, const std::string& name, const std::string& overload) {
  return domain + "::" + name + "::" + overload;
}

// Puts the nodes in an order in which they can run. Fails on a cycle, or a name that is defined twice.
void sort_nodes(GraphDef& graph);
// These names, and all that they depend on.
std::set<std::string> needed_names(const GraphDef& graph, const Names& outputs);
// Returns the same, and removes the nodes that compute none of those.
std::set<std::string> remove_unneeded_nodes(GraphDef& graph, const Names& outputs);
inline bool has(const Names& names, const std::string& name) { return std::ranges::find(names, name) != names.end(); }
Names names_of(const std::vector<Port>& ports);
// Its inputs, its initializers and what its nodes compute.
Names tensor_names(const GraphDef& graph);
// The files that it was read from.
Names files_of(const Model& model);
// Copies the elements of its initializers, which copies of a model otherwise share.
void unshare(Model& model);

// The tensors that lists of numbers stand for in ONNX.
inline Tensor int_list(const Ints& values) { return from_ints({DType::kI64, {std::ssize(values)}}, values); }
inline Tensor float_list(const std::vector<double>& values) {
  return from_doubles({DType::kF32, {std::ssize(values)}}, values);
}

// The element type that ONNX numbers so. Fails, with its name, if gradloom has no such type.
DType dtype_from_code(int64_t code);
int code_of(DType dtype);

}  // namespace gradloom::onnx
