// What a model's publisher says about the pixels that it takes.
#pragma once

#include <map>

#include "gradloom/dataset.h"

namespace gradloom::data {

struct Description {
  std::string source;    // for messages; empty if nothing describes the pixels
  ImageOptions options;  // that mean the same
  bool rounds_crop_down = false;
  bool lowers_labels = false;  // of masks
  // Why a part of it cannot be followed, as a sentence without its full stop.
  std::string doubt_of_shape;
  std::string doubt_of_scale;
};

// The preprocessor_config.json beside a model's file, or one folder up from a folder named onnx.
std::optional<std::string> find_preprocessor_config(const std::string& model_path);
// As Hugging Face's image processors understand that file.
Description read_preprocessor_config(const std::string& path);

// What the metadata says, and the config where that is silent.
Description describe_pixels(const std::map<std::string, std::string>& metadata, const std::string& model_path);

}  // namespace gradloom::data
