// Targets that lie over an image, and are resized, cropped and flipped with it. Their values are picked, never blended.
#pragma once

#include "data/images/folder.h"

namespace gradloom::data {

// The labels in a folder of PNG files, as i64 [images, height, width]. Each image needs one of its own name and size.
Samples read_masks(const std::string& path, const Folder& images, const FolderRequest& request);

// The array as the images' samples show it, if it has their height and width, either in the files or once prepared.
// Otherwise it is given back as it is. Fails where the augmentation would part the two.
Samples follow_images(const Samples& array, const Folder& images, const FolderRequest& request);

}  // namespace gradloom::data
