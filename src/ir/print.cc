#include "ir/op.h"
#include "ir/text.h"

namespace gradloom {
namespace {

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    result += byte < ' ' || byte == 0x7f || c == '"' || c == '\\' ? strf("\\{:02x}", byte) : std::string(1, c);
  }
  return result + '"';
}

std::string spell(int64_t value) { return strf("{}", value); }
std::string spell(const Ints& values) { return to_string(values); }
std::string spell(DType dtype) { return std::string(to_string(dtype)); }

// Never spelled like an integer, so that it reads back as a float.
std::string spell(double value) {
  const std::string text = strf("{}", value);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string spell(const Tensor& tensor) {
  std::string text = to_string(type_of(tensor)) + "{";
  const int64_t count = is_uniform(tensor) ? 1 : tensor.size();
  visit_dtype(tensor.dtype(), [&]<class T>() {
    for (int64_t i = 0; i < count; ++i) {
      text += strf("{}{}", i == 0 ? "" : ",", +static_cast<Arithmetic<T>>(tensor.data<T>()[i]));
    }
  });
  return text + "}";
}

std::string spell_values(const ValueIds& ids) { return ids.empty() ? "" : "%" + join(ids, ", %"); }

std::string spell_origin(const Origin& origin) {
  std::string text;
  if (origin.role != Role::kForward) text += strf(" role={}", kRoleNames[static_cast<size_t>(origin.role)]);
  if (origin.placement != 0) text += strf(" placement={}", origin.placement);
  if (!origin.source.empty()) text += " source=" + quoted(origin.source);
  return text;
}

void print(const Graph& graph, const std::string& indent, std::string& text) {
  std::vector<std::string> inputs;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const std::string& name = graph.input_names[i];
    inputs.push_back(
        strf("%{}{}: {}", graph.inputs[i], name.empty() ? "" : " " + quoted(name), graph.type(graph.inputs[i])));
  }
  text += strf("{}graph({}) {{\n", indent, join(inputs));
  for (const Node& node : graph.nodes) {
    text += strf("{}  {} = {}({}){} : {}{}\n", indent, spell_values(node.results), node.op->name,
                 spell_values(node.operands), to_text(node.attributes), join(graph.types(node.results)),
                 spell_origin(node.origin));
    for (const Region& region : node.regions) print(*region, indent + "    ", text);
  }
  text += strf("{0}  return {1}\n{0}}}\n", indent, spell_values(graph.outputs));
}

}  // namespace

std::string to_text(const Attributes& attributes) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : attributes.entries()) {
    entries.push_back(name + "=" + std::visit([](const auto& held) { return spell(held); }, value));
  }
  return entries.empty() ? "" : " {" + join(entries) + "}";
}

std::string to_text(const Graph& graph) {
  std::string text = strf("version {}\n", kTextVersion);
  print(graph, "", text);
  return text;
}

}  // namespace gradloom
