#include "data/images/description.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/text.h"

namespace gradloom::data {
namespace {

using Json = nlohmann::json;
using Metadata = std::map<std::string, std::string>;  // with its keys in lower case

// A list as JSON or Python prints one, or with no brackets.
template <class T>
std::vector<T> numbers_in(std::string text) {
  std::erase_if(text, [](char c) { return c == '(' || c == ')' || c == '[' || c == ']'; });
  return Json::parse("[" + text + "]");
}

void set_scale(ImageOptions& options, std::optional<double> white, std::vector<double> mean,
               std::vector<double> deviation) {
  options.white = white;
  options.mean = std::move(mean);
  options.deviation = std::move(deviation);
}

// ONNX's own entries, whose values may be in any letter case.
void read_denotations(const Metadata& metadata, ImageOptions& options) {
  if (const auto entry = metadata.find("image.bitmappixelformat"); entry != metadata.end()) {
    const std::string format = lowercase(entry->second);
    check(format == "gray8" || format == "rgb8" || format == "bgr8", "the pixel format is '{}'", entry->second);
    options.channels = format == "gray8" ? 1 : 3;
    options.bgr = format == "bgr8";
  }
  if (const auto entry = metadata.find("image.nominalpixelrange"); entry != metadata.end()) {
    static const std::map<std::string, std::pair<double, double>> kRanges = {{"nominalrange_0_255", {0, 255}},
                                                                             {"normalized_0_1", {0, 1}},
                                                                             {"normalized_1_1", {-1, 1}},
                                                                             {"nominalrange_16_235", {16, 235}}};
    const auto range = kRanges.find(lowercase(entry->second));
    check(range != kRanges.end(), "the pixel range is '{}'", entry->second);
    const auto [black, white] = range->second;
    set_scale(options, white - black, {0 - black}, {1});
  }
}

// timm's settings, as one entry `pretrained_cfg` or as an entry each.
void read_timm(Metadata metadata, ImageOptions& options) {
  if (metadata.contains("pretrained_cfg")) {
    for (const auto& [key, value] : Json::parse(metadata["pretrained_cfg"]).get<std::map<std::string, Json>>()) {
      metadata[key] = value.is_string() ? value.get<std::string>() : value.dump();
    }
  }
  for (const std::string prefix : {"", "image_"}) {
    if (!metadata.contains(prefix + "mean") || !metadata.contains(prefix + "std")) continue;
    set_scale(options, 1, numbers_in<double>(metadata[prefix + "mean"]), numbers_in<double>(metadata[prefix + "std"]));
  }
  if (!metadata.contains("input_size") || !metadata.contains("crop_pct")) return;
  const auto size = numbers_in<std::int64_t>(metadata["input_size"]);
  const double share = Json::parse(metadata["crop_pct"]);
  check(size.size() == 3 && size[1] == size[2] && size[1] > 0 && share > 0.01 && share <= 1 &&
            metadata["crop_mode"] != "border",
        "the input_size, crop_pct or crop_mode is not supported");
  options.size = {size[1]};
  options.resize = static_cast<std::int64_t>(static_cast<double>(size[1]) / share);
  options.stretch = metadata["crop_mode"] == "squash";
  if (metadata.contains("interpolation")) options.resample = metadata["interpolation"];
}

// Its models all take RGB from 0 to 1.
void read_ultralytics(const Metadata& metadata, ImageOptions& options) {
  if (!metadata.contains("author") || metadata.at("author") != "Ultralytics") return;
  set_scale(options, 1, {0}, {1});
  if (metadata.contains("imgsz")) options.size = numbers_in<std::int64_t>(metadata.at("imgsz"));
}

Description read_metadata(const std::map<std::string, std::string>& entries) {
  Metadata metadata;
  for (const auto& [key, value] : entries) metadata[lowercase(key)] = value;
  Description description;
  try {
    read_ultralytics(metadata, description.options);
    read_denotations(metadata, description.options);
    read_timm(metadata, description.options);
  } catch (const std::exception& error) {
    description.doubt_of_scale = strf("The model's metadata cannot be followed ({:.200})", error.what());
  }
  return description;
}

}  // namespace

Description describe_pixels(const std::map<std::string, std::string>& metadata, const std::string& model_path) {
  const std::optional<std::string> config = find_preprocessor_config(model_path);
  Description description = config ? read_preprocessor_config(*config) : Description();
  ImageOptions& options = description.options;
  const Description own = read_metadata(metadata);
  const ImageOptions& stated = own.options;
  if (stated.white || !own.doubt_of_scale.empty()) {
    set_scale(options, stated.white, stated.mean, stated.deviation);
    description.doubt_of_scale = own.doubt_of_scale;
  }
  if (!stated.size.empty()) {
    options.size = stated.size;
    options.resize = stated.resize;
    options.stretch = stated.stretch;
    options.resample = stated.resample;
    description.rounds_crop_down = false;
    description.doubt_of_shape.clear();
  }
  if (stated.channels) {
    options.channels = stated.channels;
    options.bgr = stated.bgr;
  }
  if (stated.white || !stated.size.empty() || stated.channels) {
    description.source = config ? "the model's metadata and " + *config : "the model's metadata";
  }
  return description;
}

}  // namespace gradloom::data
