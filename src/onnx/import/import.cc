#include "onnx/import/import.h"

#include <charconv>

#include "base/affordable.h"
#include "onnx/import/custom.h"
#include "onnx/import/operators.h"
#include "onnx/import/operators/packed_weights.h"
#include "ops/constant.h"
#include "ops/control.h"

namespace gradloom::onnx {
namespace {

// Functions that call functions can expand to exponentially many nodes.
constexpr int64_t kMaxExpansions = 1'000'000;

bool is_blocked(const Item& item) { return item.kind == Item::Kind::kBlocked; }

void add_blocker(Importer& importer, const std::string& reason, const std::string& node) {
  auto& blockers = importer.blockers;
  auto entry = std::ranges::find(blockers, reason, &Blockers::value_type::first);
  if (entry == blockers.end()) entry = blockers.insert(entry, {reason, {}});
  entry->second.push_back(node);
}

std::string describe(const Importer& importer) {
  Names lines;
  for (const auto& [reason, nodes] : importer.blockers) {
    const std::string others = nodes.size() > 1 ? strf(" and {} more", nodes.size() - 1) : "";
    lines.push_back(strf("node '{}'{}: {}", nodes[0], others, reason));
  }
  return lines.size() == 1 ? lines[0] : strf("{} things cannot be imported:\n  {}", lines.size(), join(lines, "\n  "));
}

// A limit that ends the import at once, since going on to list other blockers is what would take too long.
struct PastLimit {
  std::string message;
};

// A later version may give an operator another meaning.
void check_version(const std::string& domain, int64_t version) {
  constexpr int64_t kNewestMlOpset = 5;
  const int64_t oldest = domain.empty() ? kOldestOpset : 1;
  const int64_t newest = domain.empty() ? kNewestOpset : domain == "ai.onnx.ml" ? kNewestMlOpset : 1;
  check(version >= oldest && version <= newest,
        "it uses opset {}, and gradloom reads {} to {}; convert it with onnx.version_converter", version, oldest,
        newest);
}

Items expand_node(Scope& scope, const NodeDef& node) {
  const auto& functions = scope.importer.model.functions;
  const auto function = functions.find(function_key(node.domain, node.op_type, node.overload));
  const Operator* known = find_operator(node.domain, node.op_type);
  const auto& customs = scope.importer.model.custom_operators;
  const auto custom = customs.find(function_key(node.domain, node.op_type, ""));
  check(known != nullptr || function != functions.end() || custom != customs.end(), "the operator is not supported");
  check(scope.opsets.contains(node.domain), "the model does not say which version of its domain it uses");
  const bool is_builtin = function == functions.end() && custom == customs.end();
  if (is_builtin) check_version(node.domain, scope.opsets.at(node.domain));

  Items inputs;
  for (const std::string& name : node.inputs) {
    const Initializer* nibbles = is_builtin && reads_nibbles(node) ? scope.find_nibbles(name) : nullptr;
    inputs.push_back(nibbles != nullptr ? unpack_nibbles(scope.frame.builder(), *nibbles) : scope.find(name));
  }
  if (std::ranges::any_of(inputs, is_blocked)) throw Blocked();
  Context context(scope, node, std::move(inputs));
  Items outputs = custom != customs.end()
                      ? Results(custom->second->expand(context, scope.path + join(node.outputs))).items
                  : function != functions.end() ? context.call(function->second)
                                                : known->expand(context).items;
  if (const Names unused = context.unused_attributes(); !unused.empty()) {
    fail("its attribute '{}' is not supported, and may change the result", join(unused, "', '"));
  }
  for (size_t i = outputs.size(); i < node.outputs.size(); ++i) {
    check(!context.wants(i), "its output {} is not supported", i);
  }
  outputs.resize(node.outputs.size());
  return outputs;
}

int stage_of(const NodeDef& node, int outer) {
  auto stage = static_cast<std::uint16_t>(outer);
  if (const auto found = node.metadata.find(kStageKey); found != node.metadata.end()) {
    std::from_chars(found->second.data(), found->second.data() + found->second.size(), stage);
  }
  return stage;
}

// A node that fails has blocked outputs, and the import goes on, so that the user hears of every such node at once.
void import_node(Scope& scope, const NodeDef& node) {
  const std::string label = scope.path + node.label();
  Builder& builder = scope.frame.builder();
  // One node, such as a split, can expand to thousands.
  if (std::max<int64_t>(++scope.importer.expansions, std::ssize(builder.graph().nodes)) > affordable(kMaxExpansions)) {
    throw PastLimit{strf("the model expands past the limit of {} nodes", kMaxExpansions)};
  }
  const Builder::Scope origin(builder, {builder.origin().role, stage_of(node, builder.origin().placement), label});
  Items outputs;
  try {
    outputs = expand_node(scope, node);
  } catch (const Blocked&) {
    outputs.assign(node.outputs.size(), {Item::Kind::kBlocked, {}});
  } catch (const Error& error) {
    outputs.assign(node.outputs.size(), {Item::Kind::kBlocked, {}});
    add_blocker(scope.importer,
                strf("{}{}{}: {}", node.domain, node.domain.empty() ? "" : ".", node.op_type, error.what()), label);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (scope.depth == 0 && has(scope.importer.request.stop_gradient, node.outputs[i])) {
      std::ranges::transform(outputs[i].values, outputs[i].values.begin(), stop_gradient);
    }
    scope.items[node.outputs[i]] = std::move(outputs[i]);
  }
}

}  // namespace

Item Scope::find(const std::string& name) {
  if (name.empty()) return {};
  if (const auto known = items.find(name); known != items.end()) return known->second;
  if (graph.initializers.contains(name)) {
    const Initializer& stored = graph.initializers.at(name);
    if (stored.nibbles) {
      fail("'{}': the element type {} is not supported, but in DequantizeLinear and GatherBlockQuantized", name,
           stored.nibbles->is_signed ? "int4" : "uint4");
    }
    return items[name] = constant(frame.builder(), stored.value);
  }
  if (graph.unreadable_initializers.contains(name)) {
    fail("'{}': {}", name, graph.unreadable_initializers.at(name).reason);
  }
  if (outer == nullptr) fail("no tensor is named '{}'", name);
  Item item = outer->find(name);
  for (Value& value : item.values) value = frame.capture(value);
  return items[name] = item;
}

const Initializer* Scope::find_nibbles(const std::string& name) const {
  if (name.empty() || items.contains(name)) return nullptr;
  const auto found = graph.initializers.find(name);
  if (found != graph.initializers.end()) return found->second.nibbles ? &found->second : nullptr;
  return outer != nullptr ? outer->find_nibbles(name) : nullptr;
}

Items Scope::run(const Names& outputs) {
  if (depth > kMaxNesting) {
    throw PastLimit{
        strf("subgraphs and functions are nested past the limit of {}; does a function call itself?", kMaxNesting)};
  }
  const std::set<std::string> needed = needed_names(graph, outputs);
  for (const NodeDef& node : graph.nodes) {
    if (node.defines_any(needed)) import_node(*this, node);
  }
  Items results;
  for (const std::string& name : outputs) results.push_back(find(name));
  if (std::ranges::any_of(results, is_blocked)) throw Blocked();
  return results;
}

Imported import_model(Builder& builder, const Model& model, const ImportRequest& request) {
  if (model.opsets.contains("")) check_version("", model.opsets.at(""));
  Importer importer = {model, request};
  Frame frame(builder, request);
  Scope scope = {
      .importer = importer, .frame = frame, .graph = model.graph, .opsets = model.opsets, .key = request.key};
  scope.items.insert(request.values.begin(), request.values.end());
  try {
    const Items items = scope.run(request.outputs);
    Values outputs;
    for (size_t i = 0; i < items.size(); ++i) {
      outputs.push_back(with_context(strf("output '{}'", request.outputs[i]), [&] { return items[i].tensor(); }));
    }
    return {outputs, importer.statistics};
  } catch (const Blocked&) {
    throw Error(describe(importer));
  } catch (const PastLimit& limit) {
    throw Error(limit.message);
  }
}

}  // namespace gradloom::onnx
