#pragma once

#include "data/recipe.h"
#include "data/samples.h"
#include "gradloom/dataset.h"

namespace gradloom {

struct Dataset::Content {
  data::NamedSamples arrays;
  // Whether it is known to be a list of separate samples, as a table or a folder is. Arrays may mean anything.
  bool is_list = false;
  std::vector<std::string> classes;
  std::map<std::string, std::string> metadata;
};

// The library's way into the public class.
struct DatasetAccess {
  using Content = Dataset::Content;

  static const Content& content_of(const Dataset& data) { return *data.content_; }
  static const data::NamedSamples& of(const Dataset& data) { return data.content_->arrays; }
  static Dataset make(Content content);
};

}  // namespace gradloom
