// Which of a model's initializers are its parameters. ONNX does not say.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

// The topic under which the user's answers about parameters are remembered.
constexpr const char* kTrainsTopic = "trains";

struct Parameter {
  enum class Kind : std::uint8_t {
    kWeight,     // trained, unless it is frozen
    kStatistic,  // updated by its node
    kConstant,   // left alone, unless the user names it
    kInDoubt,    // a weight or a constant; the user must say which
  };

  std::string name;
  Kind kind = Kind::kWeight;
  std::string reason;
  Names aliases;               // what patterns match too: its former names, and the nodes and modules that use it
  bool is_matrix = false;      // or a convolution's filters, but no table of embeddings
  bool is_transposed = false;  // by the exporter, from how PyTorch holds it
  bool is_frozen = false;      // a weight that its author did not train
  Names former_names;          // in the source or the file: its own, and those of its copies

  bool may_train() const { return kind == Kind::kWeight || kind == Kind::kInDoubt; }
};

// One for each float initializer of the top-level graph, in order of name.
std::vector<Parameter> find_parameters(const Model& model);

}  // namespace gradloom::onnx
