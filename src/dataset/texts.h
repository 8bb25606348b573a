// Text, read for a model.
#pragma once

#include "data/samples.h"
#include "gradloom/dataset.h"
#include "onnx/format/model.h"
#include "preprocess/recipe.h"
#include "text/samples/forms.h"

namespace gradloom {

// The sequences behind a data set's padded arrays, from which batches are made with little or no padding.
struct Texts {
  // The array that gives each sample's number among the sequences' groups, and so follows a split.
  static constexpr const char* kNumbers = "text/numbers";

  text::Sequences sequences;
  std::map<std::string, text::Field> fields;  // by array
  std::optional<int64_t> fixed_length;        // of the model's inputs
};

// The input that takes token ids, or null.
const onnx::Port* token_input(const std::vector<onnx::Port>& inputs);
inline const onnx::Port* token_input(const onnx::GraphDef& graph) { return token_input(graph.inputs); }
// How many tokens that input takes, if the model fixes it.
std::optional<int64_t> fixed_token_count(const onnx::GraphDef& graph);
// The inputs that are made from tokens alone, and what each holds.
std::map<std::string, text::Field> token_fields(const onnx::GraphDef& graph);
// The one that `path` names, or else the one beside the model, if that is the one which the model has learnt with.
text::Language language_for(const onnx::Model& model, const std::string& path);

// The form of the file, if it is text for this model. Without a model it must be text.
std::optional<text::Form> find_form(const std::string& path, const onnx::Model* model, const data::Recipe& known,
                                    const DataOptions& options);
// How to read a file of that form. `limit` is the length that holds unless an option gives one.
text::TextFile text_file(const std::string& path, const text::Form& form, std::optional<int64_t> limit,
                         const DataOptions& options, const Ask& ask);

struct ReadText {
  std::shared_ptr<const Texts> texts;
  data::NamedSamples arrays;  // of each sample's first sequence, padded to the longest
  data::TextRecipe recipe;
  onnx::Names files;      // the tokenizer's
  data::Strings classes;  // that those give the model's head
};

ReadText read_text(const std::string& path, const text::Form& form, const onnx::Model& model, const data::Recipe& known,
                   const DataOptions& options, const Ask& ask);

}  // namespace gradloom
