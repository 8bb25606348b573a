#include "data/images/folder.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <future>
#include <map>
#include <thread>

#include "data/classes.h"
#include "data/images/choose_recipe.h"
#include "data/images/formats.h"

namespace gradloom::data {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxDepth = 16;
// Decoding one image takes a small part of the time that training on it does.
constexpr int64_t kCoresPerDecoder = 4;

struct Entries {
  Strings files;
  Strings folders;
};

// Sorted, and without what systems and editors leave there.
Entries entries_of(const fs::path& folder) {
  Entries entries;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || name == "__MACOSX" || name == "@eaDir") continue;
    std::error_code broken_link;
    (entry.is_directory(broken_link) ? entries.folders : entries.files).push_back(name);
  }
  check(!error, "{}: cannot be listed: {}", folder.string(), error.message());
  std::ranges::sort(entries.files);
  std::ranges::sort(entries.folders);
  return entries;
}

bool holds_image(const std::string& path) {
  return with_context(path, [&] { return is_image(path); });
}

class Listing {
 public:
  explicit Listing(std::string root) : root_(std::move(root)) { bounds_.append(DType::kI64, &length_, 1); }

  int64_t count() const { return count_; }
  // The first image of each depth, by its white.
  const std::map<int, std::string>& depths() const { return depths_; }

  void add_tree(const fs::path& relative, int depth = 0) {
    const fs::path folder = root_ / relative;
    check(depth < kMaxDepth, "{}: found folders {} deep; look for a link that leads back up", folder.string(), depth);
    const Entries entries = entries_of(folder);
    for (const std::string& name : entries.files)
      holds_image(folder / name) ? add(relative / name) : leave_out(relative / name);
    for (const std::string& name : entries.folders) add_tree(relative / name, depth + 1);
  }

  void leave_out(const std::string& relative) {
    if (left_out_++ == 0) first_left_out_ = relative;
  }

  Paths finish(const Notify& notify) {
    if (left_out_ > 0) {
      notify(strf("{}: leaving out '{}'{}: only images are read", root_.string(), first_left_out_,
                  left_out_ > 1 ? strf(" and {} more", left_out_ - 1) : ""));
    }
    check(count_ > 0, "{}: found no image in the folder; name a folder of images, or a file", root_.string());
    return {root_, characters_.finish({length_}), bounds_.finish({count_ + 1})};
  }

 private:
  void add(const std::string& relative) {
    const std::string path = root_ / relative;
    depths_.try_emplace(with_context(path, [&] { return inspect_image(path); }), path);
    characters_.append(DType::kU8, relative.data(), std::ssize(relative));
    length_ += std::ssize(relative);
    bounds_.append(DType::kI64, &length_, 1);
    ++count_;
  }

  fs::path root_;
  Spool characters_{DType::kU8};
  Spool bounds_{DType::kI64};
  int64_t length_ = 0;
  int64_t count_ = 0;
  std::map<int, std::string> depths_;
  int64_t left_out_ = 0;
  std::string first_left_out_;
};

bool are_splits(const Strings& folders) {
  const auto is_split = [](const std::string& name) {
    const Strings splits = {"train", "training", "val", "valid", "validation", "test", "testing"};
    return std::ranges::count(splits, lowercase(name)) > 0;
  };
  return std::ranges::all_of(folders, is_split);
}

// Lists each class's images, and returns their labels.
StoredArray list_classes(const std::string& root, Listing& listing, Strings& names, const Ask& ask) {
  const Entries top = entries_of(root);
  check(!top.folders.empty(), "{}: found no subfolder, expected a folder of images for each class", root);
  for (const std::string& name : top.files) {
    const std::string path = fs::path(root) / name;
    check(!holds_image(path),
          "{}: found an image or a broken link beside the classes' folders, so it has no class; move or remove it",
          path);
    listing.leave_out(name);
  }
  const bool are_known = !names.empty();
  if (!are_known) names = classes_of(top.folders, root, ask);
  if (!are_known && are_splits(names)) {
    ask({strf("Are {} the classes in {}? If they are the data's parts, give those folders to --data and --val.",
              list_some(names), root),
         {},
         {spell_classes(names)}});
  }
  const Classes classes = with_context(root, [&] { return Classes(names); });
  Spool labels(DType::kI64);
  for (const std::string& name : top.folders) {
    const int64_t before = listing.count();
    listing.add_tree(name);
    with_context(fs::path(root) / name, [&] {
      check(are_known || listing.count() > before,
            "found no image for this class; remove the folder, or name the classes with --classes");
      if (listing.count() == before) return;
      const int64_t label = classes.number_of(name);
      for (int64_t i = before; i < listing.count(); ++i) labels.append(DType::kI64, &label, 1);
    });
  }
  return labels.finish({listing.count()});
}

// A float input takes each file's own white as white. Nothing says what an integer input is to get where the values
// do not fit it, or mean different things in different files.
void ask_for_bits(const std::map<int, std::string>& depths, const FolderRequest& request) {
  const auto& [white, deepest] = *depths.rbegin();
  const bool takes_bytes = size_of(request.dtype) == 1;
  if (is_float(request.dtype) || request.recipe.bits > 0 || (takes_bytes ? white == 255 : depths.size() == 1)) return;
  const std::string cause = takes_bytes
                                ? "the model takes 8 bits"
                                : strf("{} has another depth, and must be scaled to match", depths.begin()->second);
  request.ask({strf("How many bits of {} are in use? It has room for values up to {}, but {}.", deepest, white, cause),
               {},
               {"--image-bits 16", "--image-bits 12"}});
}

}  // namespace

std::string Paths::relative(int64_t image) const {
  std::array<int64_t, 2> range;
  bounds.read(image, 2, DType::kI64, range.data());
  std::string path(range[1] - range[0], '\0');
  characters.read(range[0], std::ssize(path), DType::kU8, path.data());
  return path;
}

std::string Paths::whole(int64_t image) const { return fs::path(root) / relative(image); }

Paths list_images(const std::string& path, const Notify& notify) {
  Listing listing(path);
  listing.add_tree("");
  return listing.finish(notify);
}

void for_each_image(int64_t count, const std::function<void(int64_t)>& work) {
  static const int64_t kDecoders = std::thread::hardware_concurrency() / kCoresPerDecoder;
  std::atomic<int64_t> next = 0;
  const auto drain = [&] {
    for (int64_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> others;
  while (std::ssize(others) + 1 < std::min(kDecoders, count)) others.push_back(std::async(std::launch::async, drain));
  drain();
  for (std::future<void>& other : others) other.get();
}

Folder read_folder(const std::string& path, const FolderRequest& request) {
  Listing listing(path);
  Strings classes = request.classes;
  std::optional<StoredArray> labels;
  if (request.needs_labels) {
    labels = list_classes(path, listing, classes, request.ask);
  } else {
    listing.add_tree("");
  }
  const Paths paths = listing.finish(request.notify);
  ask_for_bits(listing.depths(), request);

  Shape shape = sample_shape(request.recipe);
  const auto read = [paths, recipe = request.recipe, augmentation = request.augmentation, own = request.dtype,
                     size = element_count(shape)](std::span<const int64_t> samples, int64_t epoch, DType dtype,
                                                  std::byte* out) {
    for_each_image(std::ssize(samples), [&](int64_t i) {
      const std::vector<float> values =
          prepare_image(paths.whole(samples[i]), recipe, own, Draw::of(augmentation, epoch, samples[i]));
      convert_elements(DType::kF32, values.data(), dtype, out + i * size * size_of(dtype), size);
    });
  };
  const Locate locate = [paths](int64_t image) { return Origin{"file", paths.relative(image), paths.root}; };
  shape.insert(shape.begin(), listing.count());
  return {Samples({request.dtype, shape}, read, locate, true),
          labels ? std::optional(Samples(*labels, locate)) : std::nullopt, classes, paths,
          listing.depths().rbegin()->first > 255};
}

}  // namespace gradloom::data
