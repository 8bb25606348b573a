#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/lists.h"
#include "data/byte_stream.h"
#include "data/images/description.h"
#include "data/text.h"

namespace gradloom::data {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int64_t kMaxConfigBytes = 1 << 24;

// What each kind of processor does where its file is silent. A size that is one number is a square's side, unless the
// kind's own is a shortest edge.
constexpr std::string_view kDefaults = R"({
  "vit":         {"resample": 2, "norm": "half", "size": 224},
  "deit":        {"resample": 3, "norm": "half", "size": 256, "do_center_crop": true, "crop_size": 224},
  "beit":        {"resample": 3, "norm": "half", "size": 224, "crop_size": 224},
  "siglip":      {"resample": 3, "norm": "half", "size": 224},
  "dpt":         {"resample": 3, "norm": "half", "size": 384},
  "blip":        {"resample": 3, "norm": "clip", "size": 384},
  "dinov3vit":   {"resample": 2, "norm": "imagenet", "size": 224},
  "segformer":   {"resample": 2, "norm": "imagenet", "size": 512},
  "efficientnet":{"resample": 3, "norm": "half", "size": 346, "crop_size": 289, "include_top": true},
  "convnext":    {"resample": 3, "norm": "half", "size": {"shortest_edge": 384}, "crop_pct": 0.875},
  "poolformer":  {"resample": 3, "norm": "imagenet", "size": {"shortest_edge": 224}, "do_center_crop": true,
                  "crop_size": 224, "crop_pct": 0.9},
  "levit":       {"resample": 3, "norm": "imagenet", "size": {"shortest_edge": 224}, "do_center_crop": true,
                  "crop_size": 224},
  "clip":        {"resample": 3, "norm": "clip", "size": {"shortest_edge": 224}, "do_center_crop": true, "crop_size": 224},
  "chineseclip": {"resample": 3, "norm": "clip", "size": {"shortest_edge": 224}, "do_center_crop": true, "crop_size": 224},
  "bit":         {"resample": 3, "norm": "clip", "size": {"shortest_edge": 224}, "do_center_crop": true, "crop_size": 224},
  "mobilenetv1": {"resample": 2, "norm": "half", "size": {"shortest_edge": 256}, "do_center_crop": true, "crop_size": 224},
  "mobilenetv2": {"resample": 2, "norm": "half", "size": {"shortest_edge": 256}, "do_center_crop": true, "crop_size": 224},
  "mobilevit":   {"resample": 3, "do_normalize": false, "size": {"shortest_edge": 224}, "do_center_crop": true,
                  "crop_size": 256, "do_flip_channel_order": true}
})";
constexpr std::string_view kNorms = R"({
  "half":     {"image_mean": 0.5, "image_std": 0.5},
  "imagenet": {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
  "clip":     {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
})";

Json parse_file(const std::string& path) {
  const File file(path);
  check(file.size() <= kMaxConfigBytes, "it is too large to be a configuration");
  const Json json = Json::parse(read_part(file, 0, file.size()), nullptr, false);
  check(json.is_object(), "it is no JSON object");
  return json;
}

// Such as "vit". The oldest files name none.
std::string kind_of(const Json& given) {
  const std::string type = lowercase(given.value("image_processor_type", given.value("feature_extractor_type", "")));
  if (!type.empty()) return type.substr(0, std::min(type.find("imageprocessor"), type.find("featureextractor")));
  return given.contains("crop_pct") ? "convnext" : "";
}

class Config {
 public:
  explicit Config(Json given) {
    for (auto entry = given.begin(); entry != given.end();) entry = entry->is_null() ? given.erase(entry) : ++entry;
    check(!given.contains("sampling_rate") && !given.contains("feature_size"), "it describes sound, and not images");
    kind_ = kind_of(given);
    values_ = Json::parse(kDefaults).value(kind_, Json::object());
    if (values_.contains("size")) is_square_ = values_["size"].is_number();
    if (values_.contains("norm")) values_.update(Json::parse(kNorms)[values_["norm"].get<std::string>()]);
    values_.update(given);
    if (given.contains("do_flip_channels"))
      values_["do_flip_channel_order"] = given["do_flip_channels"];  // its old name
  }

  bool is_on(const std::string& key, bool otherwise = false) const { return values_.value(key, otherwise); }

  void read_scale(ImageOptions& options) const {
    const double white = is_on("do_rescale", true) ? 255 * values_.value("rescale_factor", 1.0 / 255) : 255;
    const bool normalizes = is_on("do_normalize", true);
    std::vector<double> mean = normalizes ? numbers("image_mean") : std::vector{0.0};
    std::vector<double> deviation = normalizes ? numbers("image_std") : std::vector{1.0};
    if (is_on("do_rescale", true) && is_on("rescale_offset")) {
      for (double& value : mean) value += 1;
    }
    if (is_on("include_top")) {  // EfficientNet then divides by the deviation once more
      for (double& value : deviation = numbers("image_std")) value *= normalizes ? value : 1;
    }
    check(white > 0 && std::ranges::min(deviation) > 0, "its rescale_factor or image_std is not positive");
    options.white = std::abs(white - 1) < 1e-6 ? 1 : white;  // a 255th is written with more or fewer digits
    options.mean = mean;
    options.deviation = deviation;
  }

  void read_shape(ImageOptions& options) const {
    check_steps();
    const bool crops = is_on("do_center_crop");
    if (!is_on("do_resize", true)) return check(!crops, "it crops images without resizing them");
    if (!values_.contains("size")) return check(!crops, "it gives a crop but no size");
    const Json& size = values_["size"];
    check(!size.is_number() || is_square_ || (kind_.empty() && !values_.contains("crop_size")),
          "its size may be that of both sides or of the shorter one");
    const bool is_edge = size.is_number() ? !is_square_.value_or(true) : size.contains("shortest_edge");
    check(!size.contains("longest_edge") || size["longest_edge"].is_null(), "it limits the longest edge");
    Shape resized = lengths(is_edge && size.is_object() ? size["shortest_edge"] : size);
    Shape kept = crops ? lengths(values_.at("crop_size")) : resized;
    bool stretches = !is_edge;
    if (kind_ == "convnext") {
      kept = resized;
      stretches = resized[0] >= 384;
      if (!stretches) resized = enlarged(resized, crop_share());
    } else {
      check(crops || !is_edge, "it leaves each image its own proportions, which a batch cannot hold");
      check(!values_.contains("crop_pct") || kind_ == "poolformer", "its crop_pct has no known meaning");
      if (kind_ == "poolformer") resized = enlarged(resized, crop_share());
      if (kind_ == "levit" && is_edge) resized = enlarged(resized, 224.0 / 256);
    }
    check(resized[0] >= kept[0] && resized[1] >= kept[1], "it pads the images");
    check(resized == kept || resized[0] == resized[1], "it crops images after stretching them to an oblong");
    options.size = kept;
    options.stretch = stretches;
    options.resize = resized == kept ? 0 : resized[0];
  }

  std::string resample() const {
    static const Strings kByNumber = {"nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"};  // Pillow's
    const Json value = values_.value("resample", Json(2));
    const bool is_numbered = value.is_number_integer() && value >= 0 && value < kByNumber.size();
    const std::string name = is_numbered         ? kByNumber[value]
                             : value.is_string() ? lowercase(value.get<std::string>())
                                                 : "";
    check(std::ranges::count(kByNumber, name) > 0, "its resample is {}", value.dump());
    return name;
  }

 private:
  void check_steps() const {
    static const Strings kKnown = {"do_resize",        "do_center_crop",   "do_rescale",
                                   "do_normalize",     "do_convert_rgb",   "do_flip_channel_order",
                                   "do_flip_channels", "do_reduce_labels", "do_convert_annotations"};
    for (const auto& [key, value] : values_.items()) {
      const bool is_step =
          (key.starts_with("do_") && std::ranges::count(kKnown, key) == 0) || key == "keep_aspect_ratio";
      const bool is_multiple = key == "size_divisor" || key == "ensure_multiple_of";
      check(!(is_step && value == true) && !(is_multiple && value > 1), "it asks for {}, which is not supported", key);
    }
  }

  std::vector<double> numbers(const std::string& key) const {
    check(values_.contains(key) && !values_[key].empty(), "it gives no {}", key);
    return values_[key].is_array() ? values_[key].get<std::vector<double>>() : std::vector{values_[key].get<double>()};
  }

  double crop_share() const {
    const double share = values_.at("crop_pct");
    check(share > 0.01, "its crop_pct is {}", share);
    return share;
  }

  // A height and a width.
  static Shape lengths(const Json& size) {
    const Json pair = size.is_object()  ? Json{size.at("height"), size.at("width")}
                      : size.is_array() ? size
                                        : Json{size, size};
    const auto is_length = [](const Json& length) { return length.is_number() && length >= 1 && length <= INT32_MAX; };
    check(pair.size() == 2 && is_length(pair[0]) && is_length(pair[1]), "it has the size {}", size.dump());
    return pair;
  }

  static Shape enlarged(Shape size, double share) {
    for (int64_t& length : size) length = static_cast<int64_t>(static_cast<double>(length) / share);
    return size;
  }

  std::string kind_;
  Json values_;
  std::optional<bool> is_square_;  // unknown for a kind that has no defaults here
};

// Why the work could not be done, or nothing.
std::string doubt_of(const std::string& path, const std::function<void()>& work) {
  try {
    work();
    return "";
  } catch (const std::exception& error) {
    return strf("{} cannot be followed ({:.200})", path, error.what());
  }
}

}  // namespace

std::optional<std::string> find_preprocessor_config(const std::string& model_path) {
  if (model_path.empty()) return std::nullopt;
  std::error_code error;
  const fs::path folder = fs::path(model_path).parent_path();
  const bool is_nested = fs::absolute(model_path, error).lexically_normal().parent_path().filename() == "onnx";
  for (const fs::path& place : {folder, is_nested ? (folder / "..").lexically_normal() : folder}) {
    fs::path path = place / "preprocessor_config.json";
    if (fs::exists(fs::symlink_status(path, error))) return path;
  }
  return std::nullopt;
}

Description read_preprocessor_config(const std::string& path) {
  Description description = {.source = path, .rounds_crop_down = true};
  ImageOptions& options = description.options;
  description.doubt_of_scale = doubt_of(path, [&] {
    const Config config(parse_file(path));
    description.doubt_of_shape = doubt_of(path, [&] {
      options.resample = config.resample();
      config.read_shape(options);
    });
    description.lowers_labels = config.is_on("do_reduce_labels", config.is_on("reduce_labels"));
    options.bgr = config.is_on("do_flip_channel_order");
    config.read_scale(options);
  });
  return description;
}

}  // namespace gradloom::data
