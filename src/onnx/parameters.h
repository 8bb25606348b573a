// Which of a model's initializers are its parameters. ONNX does not say.
#pragma once

#include "onnx/model.h"

namespace gradloom::onnx {

// In an initializer's metadata: that it is one, whatever it looks like.
constexpr const char* kParameterKey = "gradloom.parameter";

struct Parameter {
  enum class Kind : std::uint8_t {
    kWeight,     // trained, unless the user says otherwise
    kStatistic,  // updated by its node
    kConstant,   // left alone, unless the user names it
  };

  std::string name;
  Kind kind = Kind::kWeight;
  std::string reason;
  Names aliases;               // what patterns match too: its former names, and the nodes and modules that use it
  bool is_matrix = false;      // or a convolution's filters, but no table of embeddings
  bool is_transposed = false;  // by the exporter, from how PyTorch holds it
};

// One for each float initializer of the top-level graph, in order of name.
std::vector<Parameter> find_parameters(const Model& model);

}  // namespace gradloom::onnx
