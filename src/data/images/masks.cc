#include "data/images/masks.h"

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <set>

namespace gradloom::data {
namespace {

namespace fs = std::filesystem;

// Of each pixel that is kept, the source's pixel under its centre.
Ints nearest(int64_t source, const Cut& cut) {
  Ints picked = iota(cut.offset, cut.offset + cut.length);
  for (int64_t& i : picked) i = (2 * i + 1) * source / (2 * cut.resized);
  return picked;
}

// From [planes, height, width, bytes] to the same with the view's height and width.
void pick_pixels(const std::byte* source, int64_t planes, Size size, int64_t bytes, const View& view, std::byte* out) {
  const Ints rows = nearest(size[0], view.rows);
  Ints columns = nearest(size[1], view.columns);
  if (view.flips) std::ranges::reverse(columns);
  for (int64_t plane = 0; plane < planes; ++plane) {
    for (const int64_t y : rows) {
      const std::byte* row = source + (plane * size[0] + y) * size[1] * bytes;
      for (const int64_t x : columns) out = std::copy_n(row + x * bytes, bytes, out);
    }
  }
}

Size size_of_file(const Paths& paths, int64_t image) {
  const std::string path = paths.whole(image);
  return with_context(path, [&] { return image_size(path); });
}

Mask mask_in(const std::string& path) {
  return with_context(path, [&] { return decode_mask(path); });
}

// What the labels of a folder's masks look like. Some programs number each file's colours afresh.
class Legend {
 public:
  void add(const Mask& mask, const std::string& path) {
    std::vector<bool> is_used(mask.palette.size());
    for (const auto label : std::span(mask.labels.data<std::uint16_t>(), is_used.empty() ? 0 : mask.labels.size())) {
      if (label < is_used.size()) is_used[label] = true;
    }
    // BMP and GIF need a palette for grey values too, which says nothing against the colours of other files.
    const bool is_grey =
        std::ranges::all_of(mask.palette, [](const Colour& c) { return c[0] == c[1] && c[1] == c[2]; });
    const bool may_be_in_alpha = mask.had_alpha && is_uniform(mask.labels);
    const std::scoped_lock lock(mutex_);
    has_labels = has_labels || !may_be_in_alpha;
    for (size_t label = 0; label < is_used.size(); ++label) {
      if (!is_used[label]) continue;
      const auto& [colour, first] = colours_.try_emplace({is_grey, label}, mask.palette[label], path).first->second;
      check(colour == mask.palette[label],
            "the label {} has one colour in {} and another in {}; give the masks one palette, or save them as grey PNG "
            "files",
            label, std::min(first, path), std::max(first, path));
    }
  }

  bool has_labels = false;

 private:
  std::mutex mutex_;
  std::map<std::pair<bool, size_t>, std::pair<Colour, std::string>> colours_;  // with the first file that showed it
};

// Without the extension, and without the subfolders unless `is_qualified`.
std::string name_of(const Paths& paths, int64_t file, bool is_qualified) {
  const fs::path path = fs::path(paths.relative(file)).replace_extension();
  return is_qualified ? path : path.filename();
}

bool repeats_names(const Paths& paths) {
  std::set<std::string> names;
  for (int64_t file = 0; file < paths.count(); ++file) names.insert(name_of(paths, file, false));
  return std::ssize(names) < paths.count();
}

std::map<std::string, int64_t> by_name(const Paths& paths, bool is_qualified) {
  std::map<std::string, int64_t> files;
  for (int64_t file = 0; file < paths.count(); ++file) {
    const auto [first, is_new] = files.emplace(name_of(paths, file, is_qualified), file);
    if (is_new) continue;
    fail("{} and {} have the same name, so images and masks cannot be paired; rename or remove one",
         paths.whole(first->second), paths.whole(file));
  }
  return files;
}

// For each image, its mask. Where both folders repeat names, the subfolders tell those apart.
StoredArray pair_files(const Paths& images, const Paths& masks) {
  const bool is_qualified = repeats_names(images) && repeats_names(masks);
  const std::map<std::string, int64_t> named_images = by_name(images, is_qualified);
  std::map<std::string, int64_t> left = by_name(masks, is_qualified);
  Ints pairs(images.count());
  for (const auto& [name, image] : named_images) {
    const auto mask = left.extract(name);
    if (!mask)
      fail("{} has no mask; expected {}.png, or that name in another lossless format, in {}", images.whole(image), name,
           masks.root);
    pairs[image] = mask.mapped();
  }
  if (!left.empty()) {
    fail("the mask {} has no image of its name in {}; add that, or remove the mask", masks.whole(left.begin()->second),
         images.root);
  }
  Spool spool(DType::kI64);
  spool.append(DType::kI64, pairs.data(), std::ssize(pairs));
  return spool.finish({images.count()});
}

// Where a sample has this height, with the width after it. Channels may come before the two, or one axis after.
std::optional<int64_t> axis_of(const Shape& shape, Size size, bool prefers_channels_last) {
  const int64_t last = std::ssize(shape) - 2;
  for (const int64_t axis : prefers_channels_last ? Ints{last - 1, last} : Ints{last, last - 1}) {
    if (axis > 0 && shape[axis] == size[0] && shape[axis + 1] == size[1]) return axis;
  }
  return std::nullopt;
}

// How many images have this size, before the first that has another.
int64_t count_alike(const Paths& paths, Size size) {
  int64_t count = 0;
  while (count < paths.count() && size_of_file(paths, count) == size) ++count;
  return count;
}

// An array of the prepared images' size has no values outside the centre crop, where a random crop might fall.
void check_all_is_seen(const Paths& paths, const ImageRecipe& recipe) {
  for (int64_t image = 0; image < paths.count(); ++image) {
    const View view = choose_view(recipe, size_of_file(paths, image), {});
    check(view.rows.resized == recipe.height && view.columns.resized == recipe.width,
          "it covers only the centre of {}, so it cannot follow --random-crop; give it the images' own size",
          paths.whole(image));
  }
}

// Refuses a scaled copy of the images, such as a heat map, since it cannot be told from a table of other numbers.
void check_not_scaled(const Shape& shape, const ImageRecipe& recipe) {
  for (int64_t axis = std::max<int64_t>(1, std::ssize(shape) - 3); axis + 1 < std::ssize(shape); ++axis) {
    check(shape[axis] < 2 || shape[axis] * recipe.width != shape[axis + 1] * recipe.height,
          "it has the proportions of the {}x{} images but is {}x{}, so it cannot be cropped or flipped with them; give "
          "it their size, or leave out --random-crop and --random-flip",
          recipe.height, recipe.width, shape[axis], shape[axis + 1]);
  }
}

Samples seen_through(const Samples& array, int64_t axis, const ImageRecipe& recipe, const Augmentation& augmentation) {
  Shape shape = array.shape();
  const Size size = {shape[axis], shape[axis + 1]};
  const int64_t planes = element_count(shape, 1, axis);
  const int64_t depth = element_count(shape, axis + 2, std::ssize(shape));
  shape[axis] = recipe.height;
  shape[axis + 1] = recipe.width;
  const auto read = [=](std::span<const int64_t> samples, int64_t epoch, DType dtype, std::byte* out) {
    std::vector<std::byte> source(array.sample_size() * size_of(dtype));
    for (const int64_t sample : samples) {
      array.read({&sample, 1}, epoch, dtype, source.data());
      const View view = choose_view(recipe, size, Draw::of(augmentation, epoch, sample));
      pick_pixels(source.data(), planes, size, depth * size_of(dtype), view, out);
      out += planes * recipe.height * recipe.width * depth * size_of(dtype);
    }
  };
  return {{array.dtype(), shape}, read, [array](int64_t sample) { return array.origin(sample); }};
}

}  // namespace

Samples read_masks(const std::string& path, const Folder& images, const FolderRequest& request) {
  const Paths masks = list_images(path, request.notify);
  const auto mask_of = std::bind_front(&StoredArray::integer_at, pair_files(images.paths, masks));
  Legend legend;
  for_each_image(masks.count(), [&](int64_t image) {
    const Mask mask = mask_in(masks.whole(mask_of(image)));
    legend.add(mask, masks.whole(mask_of(image)));
    const Shape& found = mask.labels.shape();
    const auto [height, width] = size_of_file(images.paths, image);
    check(found == Shape{height, width}, "the mask {} is {}x{}, but {} is {}x{}; give them one height and width",
          masks.whole(mask_of(image)), found[0], found[1], images.paths.whole(image), height, width);
  });
  check(legend.has_labels,
        "each mask in {} is one colour but for its alpha, which is not read; save the alpha as grey values", path);

  const auto read = [masks, mask_of, recipe = request.recipe, augmentation = request.augmentation](
                        std::span<const int64_t> samples, int64_t epoch, DType dtype, std::byte* out) {
    for_each_image(std::ssize(samples), [&](int64_t i) {
      const Tensor labels = mask_in(masks.whole(mask_of(samples[i]))).labels;
      const Size size = {labels.shape()[0], labels.shape()[1]};
      const View view = choose_view(recipe, size, Draw::of(augmentation, epoch, samples[i]));
      Tensor picked(labels.dtype(), {recipe.height, recipe.width});
      pick_pixels(labels.data(), 1, size, size_of(labels.dtype()), view, picked.data());
      convert_elements(picked.dtype(), picked.data(), dtype, out + i * picked.size() * size_of(dtype), picked.size());
    });
  };
  const Locate locate = [masks, mask_of](int64_t image) {
    return Origin{"file", masks.relative(mask_of(image)), masks.root};
  };
  return {{DType::kI64, {masks.count(), request.recipe.height, request.recipe.width}}, read, locate, true};
}

Samples follow_images(const Samples& array, const Folder& images, const FolderRequest& request) {
  const Paths& paths = images.paths;
  const Shape& shape = array.shape();
  if (array.count() != paths.count()) return array;
  ImageRecipe recipe = request.recipe;
  const Augmentation& augmentation = request.augmentation;
  if (shape.size() < 3) {
    check(array.sample_size() != recipe.height * recipe.width || array.sample_size() == 1 ||
              (!augmentation.crop_scale && !augmentation.flip),
          "it has a number for each pixel but is flat, so it cannot be cropped or flipped with the images; give it "
          "their shape");
    return array;
  }
  const Size stored = size_of_file(paths, 0);
  const std::optional<int64_t> prepared_axis = axis_of(shape, {recipe.height, recipe.width}, recipe.channels_last);
  if (const std::optional<int64_t> axis = axis_of(shape, stored, recipe.channels_last)) {
    const int64_t alike = count_alike(paths, stored);
    if (alike == paths.count()) return seen_through(array, *axis, recipe, augmentation);
    check(prepared_axis.has_value(), "it is {}x{}, as the first image is, but {} is not; give a folder of masks",
          stored[0], stored[1], paths.whole(alike));
  }
  if (!augmentation.crop_scale && !augmentation.flip) return array;
  if (!prepared_axis) {
    check_not_scaled(shape, recipe);
    return array;
  }
  if (augmentation.crop_scale) check_all_is_seen(paths, recipe);
  recipe.resize = 0;
  return seen_through(array, *prepared_axis, recipe, augmentation);
}

}  // namespace gradloom::data
