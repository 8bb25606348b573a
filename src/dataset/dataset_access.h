#pragma once

#include "data/samples.h"
#include "gradloom/dataset.h"
#include "onnx/evidence/inquiry.h"
#include "preprocess/recipe.h"

namespace gradloom {

struct Texts;

struct Dataset::Content {
  // Which axis counts an array's samples depends on the model, so a split is made only when one reads the data.
  struct Split {
    double fraction;
    std::uint64_t seed;
    bool is_held_out;
  };

  // Who says which output stands for which class.
  enum class Numbering : std::uint8_t { kModel, kOption, kSorted };

  // Those of an array's samples that the splits leave.
  data::Samples part_of(data::Samples array) const;

  data::NamedSamples arrays;
  std::shared_ptr<const Texts> texts;  // if it was read from text
  std::string implied_loss;
  std::vector<std::string> other_files;  // that it was read with
  // Whether it is known to be a list of separate samples, as a table or a folder is. Arrays may mean anything.
  bool is_list = false;
  std::vector<std::string> classes;
  Numbering numbering = Numbering::kModel;
  std::map<std::string, std::string> metadata;
  data::Recipe known;  // what was remembered when it was read, so that any departure from that was asked for
  std::vector<Split> splits;
  // While there are any, the arrays are one possible reading, or missing, and serve only a plan.
  std::vector<Question> questions;
  std::map<onnx::Matter, int64_t> answers;  // for the trained file to remember
};

// The library's way into the public class.
struct DatasetAccess {
  using Content = Dataset::Content;

  static const Content& content_of(const Dataset& data) { return *data.content_; }
  static const data::NamedSamples& of(const Dataset& data) { return data.content_->arrays; }
  static Dataset make(Content content);
};

// With the loss that the data implies, unless it has one.
Objective with_implied_loss(Objective objective, const Dataset& data);

// How many classes the data has for this loss: those that it names, or else as its target shows. 0 if it does not tell.
int64_t count_classes(const Dataset& data, const Loss& loss);

// Fails if the data was read with other classes, columns or pixels than the model has learnt, in ignorance of those.
void check_read_alike(const Dataset& data, const onnx::Model& model);

// What a model remembers of its data, with the classes that a scikit-learn classifier names if it remembers none.
data::Recipe recipe_of(const onnx::Model& model);

}  // namespace gradloom
