// Which program wrote a file, and what the names that it generates say.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

class Exporter {
 public:
  enum class Kind : std::uint8_t {
    kUnknown,
    kGradloom,
    kTorchScript,
    kTorchDynamo,
    kTensorFlow,  // tf2onnx, which Keras uses too, and keras2onnx
    kJax,
    kPaddle,
    kMatlab,
    kScikitLearn,
  };
  // What a name says that a tensor was in the source.
  enum class Meaning : std::uint8_t {
    kUnknown,
    kLiteral,
    kState,     // a parameter or a buffer, or computed from one
    kVariable,  // a parameter, or seldom a fixed one
  };

  explicit Exporter(const Model& model);

  Kind kind() const { return kind_; }
  bool is_pytorch() const { return kind_ == Kind::kTorchScript || kind_ == Kind::kTorchDynamo; }
  // Whether an optimizer such as onnxslim has been over a TorchScript export. None if the file does not show it.
  std::optional<bool> was_optimized() const { return was_optimized_; }

  Meaning meaning_of(const std::string& name) const;
  // Whether a program made the name up, so that the author's name for the tensor is lost.
  bool is_generated(const std::string& name) const;

 private:
  Kind kind_;
  std::optional<bool> was_optimized_;
  bool names_modules_;  // in its nodes, as TorchScript has since PyTorch 1.13
};

inline bool has_part(const std::string& name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string::npos; });
}

inline bool starts_with_any(const std::string& name, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

// Each run of digits as one `mark`.
std::string replace_numbers(const std::string& name, const char* mark);

}  // namespace gradloom::onnx
