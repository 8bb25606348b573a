#pragma once

#include "data/images/prepare.h"
#include "data/samples.h"

namespace gradloom::data {

struct FolderRequest {
  ImageRecipe recipe;
  Augmentation augmentation;
  DType dtype;
  bool needs_labels;
  Strings classes;  // if there are none, the subfolders' names, sorted
  std::function<void(const std::string&)> notify;
};

struct Folder {
  Samples images;  // in the order of their paths
  std::optional<Samples> labels;
  Strings classes;
};

// A class is a subfolder, and its images may lie at any depth. Files that are plainly damaged are found here.
Folder read_folder(const std::string& path, const FolderRequest& request);

}  // namespace gradloom::data
