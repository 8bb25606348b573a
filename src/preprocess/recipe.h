// What a trained model remembers of its data, so that later data is read alike.
#pragma once

#include <map>
#include <optional>

#include "base/shape.h"

namespace gradloom::data {

using Strings = std::vector<std::string>;

// As in ImageOptions, with nothing left open.
struct ImageRecipe {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  bool channels_last = false;
  int64_t resize = 0;  // 0 for the least that fits
  bool stretch = false;
  double white = 1;
  std::vector<double> mean = {0};
  std::vector<double> deviation = {1};
  // The rest is stored only where it differs from these values, since checkpoints compare the stored text.
  std::string resample = "bilinear";
  bool bgr = false;
  int64_t bits = 0;               // 0 for as many as each file has
  bool rounds_crop_down = false;  // as Hugging Face does, where torchvision rounds a half to even

  bool operator==(const ImageRecipe&) const = default;
};

// How text became tokens.
struct TextRecipe {
  std::string tokenizer;  // its checksum
  Strings columns;        // if each sample is a text or a pair with a label
  int64_t length = 0;     // at which those were cut
  std::string pooling;
  std::int32_t day = 0;  // from 1970, if the chat template wrote the date
};

struct Recipe {
  Strings classes;
  std::string loss;    // its kind, which says what the output means
  std::string output;  // that the loss read, unless that was the first
  std::optional<ImageRecipe> image;
  Strings features;  // a table's columns
  Strings targets;
  std::optional<TextRecipe> text;
};

constexpr const char* kRecipeKey = "gradloom.data";

// An empty recipe if the metadata has none.
Recipe recipe_in(const std::map<std::string, std::string>& metadata);
std::string to_json(const Recipe& recipe);

// Fails unless it is UTF-8, as all that a recipe holds must be.
void check_utf8(const std::string& name);

}  // namespace gradloom::data
