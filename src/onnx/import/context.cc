#include "onnx/import/context.h"

#include "base/affordable.h"
#include "ops/random.h"

namespace gradloom::onnx {
namespace {

// A list of lengths or axes may be computed, and work on a shape takes time quadratic in its rank.
constexpr int64_t kMaxListed = 1 << 16;

}  // namespace

const Item& Context::item(size_t input) const {
  static const Item absent;
  return input < inputs_.size() ? inputs_[input] : absent;
}

Value Context::operator[](size_t input) const {
  check(item(input).kind == Item::Kind::kTensor, "its input {} should be a tensor", input);
  return item(input).values[0];
}

Values Context::inputs() const {
  Values values = {(*this)[0]};
  for (size_t i = 1; i < inputs_.size(); ++i) values.push_back((*this)[i]);
  return values;
}

const Values& Context::sequence(size_t input) const {
  check(item(input).kind == Item::Kind::kSequence, "its input {} should be a sequence", input);
  return item(input).values;
}

Ints Context::input_ints(size_t input) const {
  const Value list = (*this)[input];
  check(list.size() <= affordable(kMaxListed), "its input {} is {}, which is past the limit of {} numbers for a list",
        input, list.type(), kMaxListed);
  return to_ints(evaluate(list));
}

int64_t Context::input_int(size_t input) const {
  check((*this)[input].size() == 1, "its input {} should be one number, found {}", input, (*this)[input].type());
  return input_ints(input)[0];
}

std::optional<Ints> Context::moved_ints(const std::string& attribute, size_t input) const {
  if (has(input)) return input_ints(input);
  return has_attribute(attribute) ? std::optional(ints(attribute)) : std::nullopt;
}

const AttributeDef* Context::find(const std::string& name) const {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  const auto* reference = std::get_if<AttributeReference>(&found->second);
  if (reference == nullptr) return &found->second;
  const auto* given = scope_.call_attributes;
  return given != nullptr && given->contains(reference->name) ? &given->at(reference->name) : nullptr;
}

template <class T>
T Context::get(const std::string& name, const std::optional<T>& fallback, const char* kind) const {
  const AttributeDef* attribute = find(name);
  if (attribute != nullptr) asked_.insert(name);
  if (attribute == nullptr && fallback) return *fallback;
  if (const auto* unreadable = std::get_if<Unreadable>(attribute)) fail("{}", unreadable->reason);
  const T* value = std::get_if<T>(attribute);
  if (value == nullptr) fail("it needs an attribute '{}' that is {}", name, kind);
  return *value;
}

int64_t Context::integer(const std::string& name, const std::optional<int64_t>& fallback) const {
  return get(name, fallback, "an integer");
}
double Context::number(const std::string& name, const std::optional<double>& fallback) const {
  return get(name, fallback, "a float");
}
std::string Context::text(const std::string& name, const std::optional<std::string>& fallback) const {
  return get(name, fallback, "a string");
}
std::string Context::choice(const std::string& name, const std::string& fallback, const Names& known) const {
  std::string chosen = text(name, fallback);
  check(onnx::has(known, chosen), "its {} '{}' is unknown", name, chosen);
  return chosen;
}

Ints Context::ints(const std::string& name, const std::optional<Ints>& fallback) const {
  return get(name, fallback, "a list of integers");
}
std::vector<double> Context::numbers(const std::string& name,
                                     const std::optional<std::vector<double>>& fallback) const {
  return get(name, fallback, "a list of floats");
}
Names Context::texts(const std::string& name, const std::optional<Names>& fallback) const {
  return get(name, fallback, "a list of strings");
}
Tensor Context::tensor(const std::string& name) const { return get<Tensor>(name, {}, "a tensor"); }
const GraphDef& Context::graph(const std::string& name) const {
  return *get<std::shared_ptr<const GraphDef>>(name, {}, "a graph");
}

int64_t Context::axis(int64_t rank, const std::optional<int64_t>& fallback) const {
  return normalize_axis(integer("axis", fallback), rank);
}

Names Context::unused_attributes() const {
  Names unused;
  for (const auto& [name, attribute] : node_.attributes) {
    // ONNX keeps names with two underscores for tools' own notes.
    if (!asked_.contains(name) && has_attribute(name) && !name.starts_with("__")) unused.push_back(name);
  }
  return unused;
}

// Output names are unique where node names need not be.
std::string Context::inner_path() const { return scope_.path + join(node_.outputs, ",") + "/"; }

Value Context::random_key() const { return derive_key(scope_.frame.capture(scope_.key), inner_path()); }

const std::string* Context::statistic_name(size_t input) const {
  for (const auto& [name, value] : request().values) {
    if (value == (*this)[input]) return &name;
  }
  return nullptr;
}

Value Context::statistic(size_t input) const {
  const std::string* name = statistic_name(input);
  const auto& updated = scope_.importer.statistics;
  return name != nullptr && updated.contains(*name) ? updated.at(*name) : (*this)[input];
}

void Context::update_statistic(size_t input, Value next) const {
  check(scope_.frame.is_top(),
        "running statistics cannot be updated inside a branch or a loop; use --batch-norm frozen");
  const std::string* name = statistic_name(input);
  check(name != nullptr,
        "its running statistic '{}' is no initializer, so it cannot be updated; use --batch-norm frozen",
        node_.inputs[input]);
  scope_.importer.statistics[*name] = next;
}

Items Context::import_subgraph(const GraphDef& graph, Frame& frame, const Items& inputs, Value iteration) const {
  // Old files list a subgraph's initializers after its inputs.
  const auto is_initializer = [&](const Port& port) { return graph.initializers.contains(port.name); };
  check(inputs.size() <= graph.inputs.size() &&
            std::ranges::all_of(sublist(graph.inputs, std::ssize(inputs)), is_initializer),
        "its subgraph has {} inputs, expected {}", graph.inputs.size(), inputs.size());
  const Value key = iteration ? derive_key(frame.capture(scope_.key), iteration) : scope_.key;
  Scope inner = {scope_.importer,        frame,        graph, scope_.opsets,   &scope_,
                 scope_.call_attributes, inner_path(), key,   scope_.depth + 1};
  for (size_t i = 0; i < inputs.size(); ++i) inner.items[graph.inputs[i].name] = inputs[i];
  return inner.run(names_of(graph.outputs));
}

AttributeDefs Context::attributes() const {
  AttributeDefs resolved;
  for (const auto& [name, attribute] : node_.attributes) {
    if (const AttributeDef* value = find(name)) resolved[name] = *value;
  }
  return resolved;
}

Items Context::call(const FunctionDef& function) const {
  asked_.insert(function.attributes.begin(), function.attributes.end());
  AttributeDefs arguments = attributes();
  arguments.insert(function.defaults.begin(), function.defaults.end());
  Opsets opsets = function.opsets;
  opsets.insert(scope_.opsets.begin(), scope_.opsets.end());
  const GraphDef& body = function.body;
  check(inputs_.size() <= body.inputs.size() && node_.outputs.size() <= body.outputs.size(),
        "its function has only {} inputs and {} outputs", body.inputs.size(), body.outputs.size());
  Scope inner = {scope_.importer, scope_.frame, body,       opsets,          nullptr,
                 &arguments,      inner_path(), scope_.key, scope_.depth + 1};
  for (size_t i = 0; i < body.inputs.size(); ++i) inner.items[body.inputs[i].name] = item(i);
  Names outputs;
  for (size_t i = 0; i < node_.outputs.size(); ++i) outputs.push_back(wants(i) ? body.outputs[i].name : "");
  return inner.run(outputs);
}

int64_t normalize_axis(int64_t axis, int64_t rank) {
  check(axis >= -rank && axis < rank, "the axis {} is out of range for {} axes", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints normalize_axes(Ints axes, int64_t rank) {
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  return axes;
}

Ints listed_axes(const std::optional<Ints>& listed, int64_t count, int64_t rank) {
  Ints axes = normalize_axes(listed.value_or(iota(0, count)), rank);
  check(std::ssize(axes) == count && std::ssize(without(iota(0, rank), axes)) == rank - count,
        "expected {} distinct axes, found {}", count, to_string(axes));
  return axes;
}

}  // namespace gradloom::onnx
