// The generated part of docs/operators.md.
#include <onnx/defs/schema.h>

#include <array>
#include <sstream>

#include "generated.h"
#include "onnx/import/import.h"
#include "onnx/import/operators.h"

namespace gradloom::onnx {
namespace {

namespace pb = ::ONNX_NAMESPACE;

constexpr size_t kLineWidth = 120;

// The constants are private to their files, so their values are read from the source.
struct Limit {
  const char* what;
  const char* file;
  const char* constant;
};
constexpr std::array kLimits = {
    Limit{"Elements of a tensor", "src/base/shape.h", "kMaxElements"},
    Limit{"Depth of subgraphs and function calls", "src/onnx/format/model.h", "kMaxNesting"},
    Limit{"Depth of loops", "src/ops/control.cc", "kMaxLoopNesting"},
    Limit{"Nodes, once functions are expanded and loops unrolled", "src/onnx/import/import.cc", "kMaxExpansions"},
    Limit{"Iterations of a Loop whose shapes change", "src/onnx/import/operators/control.cc", "kMaxUnrolled"},
    Limit{"Iterations of a Loop that can exit early and stacks outputs", "src/onnx/import/operators/control.cc",
          "kMaxCounted"},
    Limit{"Elements computed at import for one shape", "src/reference/budget.cc", "kMaxComputed"},
    Limit{"More of those, for each stored element that they come from", "src/reference/budget.cc",
          "kMaxComputedPerStored"},
    Limit{"Numbers in an input that lists lengths or axes", "src/onnx/import/context.cc", "kMaxListed"},
    Limit{"Axes of a gather's result", "src/ops/indexing.cc", "kMaxGatheredRank"},
    Limit{"Parts that a tensor is split into", "src/onnx/import/operators/slice.cc", "kMaxParts"},
    Limit{"Interpolation weights for one axis of a Resize", "src/onnx/import/operators/resize.cc", "kMaxTable"},
    Limit{"Elements of a sparse tensor", "src/onnx/format/read.cc", "kMaxDense"},
};

std::string paragraph(const std::string& text) {
  std::string lines;
  std::string line;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (line.size() + 1 + word.size() > kLineWidth) lines += std::exchange(line, "") + "\n";
    line += line.empty() ? word : " " + word;
  }
  return lines + line + "\n\n";
}

std::set<std::string> unsupported_in(const std::string& domain) {
  std::set<std::string> names;
  for (const pb::OpSchema& schema : pb::OpSchemaRegistry::get_all_schemas()) {
    if (schema.domain() == domain && find_operator(domain, schema.Name()) == nullptr) names.insert(schema.Name());
  }
  return names;
}

std::string supported_section(const std::string& domain) {
  std::set<std::string_view> names;
  std::map<std::string_view, std::string_view> limits;
  for (const Operator& row : all_operators()) {
    if (row.domain != domain) continue;
    check(names.insert(row.name).second, "the table has the operator {} twice", row.name);
    if (!row.limits.empty()) limits[row.name] = row.limits;
  }
  if (names.empty()) return "";
  std::string text =
      strf("### {} ({})\n\n", domain.empty() ? "ai.onnx" : domain, names.size()) + paragraph(join(names) + ".");
  if (limits.empty()) return text;
  text += "| Operator | Not supported, or to be noted |\n|---|---|\n";
  for (const auto& [name, limit] : limits) text += strf("| {} | {} |\n", name, limit);
  return text + "\n";
}

std::string operator_sections() {
  std::set<std::string> domains;
  for (const Operator& row : all_operators()) domains.emplace(row.domain);
  for (const pb::OpSchema& schema : pb::OpSchemaRegistry::get_all_schemas()) domains.insert(schema.domain());
  std::string supported =
      strf("## Supported operators\n\nThe standard domain is read in opsets {} to {}.\n\n", kOldestOpset, kNewestOpset);
  std::string unsupported = "## Standard operators that are not supported\n\n";
  for (const std::string& domain : domains) {
    supported += supported_section(domain);
    const std::set<std::string> names = unsupported_in(domain);
    if (!names.empty()) {
      unsupported +=
          paragraph(strf("**{}** ({}): {}.", domain.empty() ? "ai.onnx" : domain, names.size(), join(names)));
    }
  }
  return supported + unsupported;
}

std::string types_section() {
  Names supported;
  Names refused;
  for (int code = pb::TensorProto::FLOAT; code <= pb::TensorProto::DataType_MAX; ++code) {
    const std::string name(pb::TensorProto::DataType_Name(static_cast<pb::TensorProto::DataType>(code)));
    try {
      dtype_from_code(code);
      supported.push_back(name);
    } catch (const Error&) {
      refused.push_back(name);
    }
  }
  return "## Element types\n\n" + paragraph(strf("Supported: {}.", join(supported))) +
         paragraph(strf("Refused where an output or the loss depends on them: {}.", join(refused))) +
         paragraph("DequantizeLinear and GatherBlockQuantized do read initializers of UINT4 and INT4.");
}

std::string value_of(const Limit& limit) {
  const std::string source = contents_of(limit.file);
  const std::string definition = strf(" {} = ", limit.constant);
  const size_t found = source.find(definition);
  check(found != std::string::npos, "{} no longer defines {}; correct kLimits", limit.file, limit.constant);
  const size_t begin = found + definition.size();
  std::string value = source.substr(begin, source.find(';', begin) - begin);
  for (const std::string_view power : {"1 << ", "int64_t{1} << "}) {
    if (value.starts_with(power)) return "2^" + value.substr(power.size());
  }
  std::ranges::replace(value, '\'', ',');
  return value;
}

std::string limits_section() {
  std::string text = "## Size and nesting limits\n\n| What | At most |\n|---|---|\n";
  for (const Limit& limit : kLimits) text += strf("| {} | {} |\n", limit.what, value_of(limit));
  return text + "\n";
}

}  // namespace
}  // namespace gradloom::onnx

gradloom::GeneratedPart gradloom::operators_page() {
  return {"docs/operators.md", "\n" + onnx::operator_sections() + onnx::types_section() + onnx::limits_section()};
}
