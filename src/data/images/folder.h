#pragma once

#include "base/question.h"
#include "data/images/prepare.h"
#include "data/samples.h"

namespace gradloom::data {

using Notify = std::function<void(const std::string&)>;

// The images' paths within the folder. There may be millions, so they are stored as arrays are.
struct Paths {
  std::string root;
  StoredArray characters;
  StoredArray bounds;

  int64_t count() const { return bounds.type().size() - 1; }
  std::string relative(int64_t image) const;
  std::string whole(int64_t image) const;
};

// At any depth, in order.
Paths list_images(const std::string& path, const Notify& notify);

// Calls work(0), ..., work(count - 1), on more threads than this one if the machine has many cores.
void for_each_image(int64_t count, const std::function<void(int64_t)>& work);

struct FolderRequest {
  ImageRecipe recipe;
  Augmentation augmentation;
  DType dtype;
  bool needs_labels;
  Strings classes;  // if there are none, the subfolders' names, sorted
  Notify notify;
  Ask ask;
};

struct Folder {
  Samples images;  // in the order of their paths
  std::optional<Samples> labels;
  Strings classes;
  Paths paths;
  bool has_deep_images;  // of more than 8 bits
};

// A class is a subfolder, and its images may lie at any depth. Files that are plainly damaged are found here.
Folder read_folder(const std::string& path, const FolderRequest& request);

}  // namespace gradloom::data
