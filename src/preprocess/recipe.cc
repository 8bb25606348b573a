#include "preprocess/recipe.h"

#include <nlohmann/json.hpp>

namespace gradloom::data {

using Json = nlohmann::json;

constexpr int kVersion = 1;

// NOLINTNEXTLINE(misc-use-internal-linkage): the library finds these by their argument's namespace.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ImageRecipe, height, width, channels, channels_last, resize, stretch, white, mean,
                                   deviation)
// NOLINTNEXTLINE(misc-use-internal-linkage)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TextRecipe, tokenizer, columns, length, pooling, day)

namespace {

template <class Visit>
void visit_optional_fields(const Visit& visit) {
  visit("resample", &ImageRecipe::resample);
  visit("bgr", &ImageRecipe::bgr);
  visit("bits", &ImageRecipe::bits);
  visit("rounds_crop_down", &ImageRecipe::rounds_crop_down);
}

ImageRecipe image_in(const Json& json) {
  auto image = json.get<ImageRecipe>();
  visit_optional_fields([&](const char* key, auto field) { image.*field = json.value(key, image.*field); });
  return image;
}

Json json_of(const ImageRecipe& image) {
  Json json = image;
  visit_optional_fields([&](const char* key, auto field) {
    if (image.*field != ImageRecipe().*field) json[key] = image.*field;
  });
  return json;
}

}  // namespace

Recipe recipe_in(const std::map<std::string, std::string>& metadata) {
  const auto entry = metadata.find(kRecipeKey);
  if (entry == metadata.end()) return {};
  try {
    const Json json = Json::parse(entry->second);
    const int version = json.at("version");
    check(version == kVersion, "its metadata '{}' has version {}, expected {}; use a newer gradloom", kRecipeKey,
          version, kVersion);
    return {.classes = json.value("classes", Strings()),
            .loss = json.value("loss", ""),
            .output = json.value("output", ""),
            .image = json.contains("image") ? std::optional(image_in(json["image"])) : std::nullopt,
            .features = json.value("features", Strings()),
            .targets = json.value("targets", Strings()),
            .text = json.contains("text") ? std::optional(json["text"].get<TextRecipe>()) : std::nullopt};
  } catch (const Json::exception& error) {
    fail("its metadata '{}' is invalid ({:.200}); mend or remove that entry", kRecipeKey, error.what());
  }
}

std::string to_json(const Recipe& recipe) {
  Json json = {{"version", kVersion}};
  if (!recipe.classes.empty()) json["classes"] = recipe.classes;
  if (!recipe.loss.empty()) json["loss"] = recipe.loss;
  if (!recipe.output.empty()) json["output"] = recipe.output;
  if (recipe.image) json["image"] = json_of(*recipe.image);
  if (!recipe.features.empty()) json["features"] = recipe.features;
  if (!recipe.targets.empty()) json["targets"] = recipe.targets;
  if (recipe.text) json["text"] = *recipe.text;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void check_utf8(const std::string& name) {
  try {
    std::ignore = Json(name).dump();
  } catch (const Json::exception&) {
    fail("found the name {:?}, expected UTF-8 text; save it in that encoding", name);
  }
}

}  // namespace gradloom::data
