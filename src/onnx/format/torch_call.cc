#include "onnx/format/torch_call.h"

#include <charconv>

namespace gradloom::onnx {
namespace {

// Such as: %linear : [num_users=1] = call_function[target=torch.ops.aten.linear.default](args = (%x, %p_fc_weight), ...
constexpr const char* kCall = "pkg.torch.onnx.fx_node";
// Such as: ['', 'encoder', 'encoder.fc', 'linear']
constexpr const char* kScopes = "pkg.torch.onnx.name_scopes";

std::string between(const std::string& text, const std::string& before, const std::string& after) {
  const size_t found = text.find(before);
  if (found == std::string::npos) return "";
  const size_t begin = found + before.size();
  return text.substr(begin, text.find(after, begin) - begin);
}

}  // namespace

Names words_of(const std::string& text, const char* separators) {
  Names found;
  for (size_t begin = text.find_first_not_of(separators); begin != std::string::npos;) {
    const size_t end = text.find_first_of(separators, begin);
    found.push_back(text.substr(begin, end - begin));
    begin = text.find_first_not_of(separators, end);
  }
  return found;
}

Names python_list(const Metadata& metadata, const char* key) {
  return metadata.contains(key) ? words_of(metadata.at(key), "[]', ") : Names();
}

TorchCall torch_call(const NodeDef& node) {
  if (!node.metadata.contains(kCall)) return {};
  const std::string& text = node.metadata.at(kCall);
  Names target = words_of(between(text, "ops.aten.", "]"), ".");
  target.resize(2);
  return {text.substr(0, text.find(' ')), target[0], target[1],
          words_of(between(text, "(args = ", "kwargs = "), "()[], ")};
}

std::optional<int64_t> padding_index(const NodeDef& node) {
  const TorchCall call = torch_call(node);
  const std::string text = node.metadata.contains(kPaddingRowKey)                ? node.metadata.at(kPaddingRowKey)
                           : call.is({"embedding"}) && call.arguments.size() > 2 ? call.arguments[2]
                                                                                 : "";
  int64_t index = -1;  // which is also how PyTorch says that there is none
  std::from_chars(text.data(), text.data() + text.size(), index);
  return index < 0 ? std::nullopt : std::optional(index);
}

std::string module_path(const NodeDef& node) {
  const Names scopes = python_list(node.metadata, kScopes);
  if (scopes.size() >= 2) return scopes[scopes.size() - 2];
  if (!node.name.starts_with('/')) return "";
  // The TorchScript exporter names a node "/layer1/layer1.0/conv1/Conv".
  const Names steps = words_of(node.name, "/");
  Names path;
  for (size_t i = 0; i + 1 < steps.size(); ++i) {
    if (!steps[i + 1].starts_with(steps[i] + ".")) path.push_back(steps[i]);
  }
  return join(path, ".");
}

}  // namespace gradloom::onnx
