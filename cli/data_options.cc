// The options that say what data there is.
#include "parser.h"

namespace gradloom::cli {
namespace {

// Puts the options that are added during its life under a heading.
class Group {
 public:
  Group(CLI::App& app, const std::string& name) : app_(app), before_(app.option_defaults()->get_group()) {
    app.option_defaults()->group(name);
  }
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() { app_.option_defaults()->group(before_); }

 private:
  CLI::App& app_;
  std::string before_;
};

template <class T>
CLI::Option* add_list(CLI::App& app, const std::string& name, std::vector<T>& values, const std::string& kind,
                      const std::string& help) {
  return app.add_option(name, values, help)->allow_extra_args(false)->delimiter(',')->type_name(kind);
}

template <class T>
void add_choice(CLI::App& app, const std::string& name, std::optional<T>& value, const std::map<std::string, T>& words,
                const std::string& help) {
  const auto set = [&value, words](const std::string& word) { value = words.at(word); };
  app.add_option_function<std::string>(name, set, help)->transform(CLI::IsMember(words, CLI::ignore_case));
}

void add_tables(CLI::App& app, TableOptions& table) {
  const Group group(app, "Tables");
  add_list(app, "--target", table.targets, "COLUMN,...", "The columns to predict; text is taken for class names");
  add_list(app, "--columns", table.columns, "COLUMN,...", "The features, in order; by default all the other columns");
  add_list(app, "--drop", table.dropped, "COLUMN,...", "Columns that are no features, such as an id");
  add_choice(app, "--decimal", table.decimal_mark, {{"point", '.'}, {"comma", ','}},
             "The decimal mark, where the table leaves doubt; the other then groups thousands");
  add_choice(app, "--separator", table.separator, {kSeparators.begin(), kSeparators.end()}, "Likewise, for a CSV file");
  app.add_flag("--header,!--no-header", table.header, "Likewise: whether its first row names the columns");
  app.add_flag("--quotes,!--no-quotes", table.quotes, "Likewise: whether double quotes enclose cells");
}

void add_images(CLI::App& app, ImageOptions& images) {
  const Group group(app, "Images (a trained model remembers these)");
  const auto positive = CLI::PositiveNumber.description("");
  add_list(app, "--image-size", images.size, "H[,W]", "Where the model's input leaves it open")->check(positive);
  app.add_option("--resize", images.resize, "The shorter side's length before the centre is cut out")->check(positive);
  app.add_flag("--stretch,!--no-stretch", images.stretch, "Resize the whole image, whatever its proportions");
  app.add_option("--resample", images.resample, "The filter for that; by default bilinear")
      ->transform(CLI::IsMember({"nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"}, CLI::ignore_case));
  add_list(app, "--mean", images.mean, "R,G,B", "Subtracted from the pixels, which are from 0 to 1");
  add_list(app, "--std", images.deviation, "R,G,B", "What they are then divided by")->check(positive);
  const auto normalize = [&images](const std::string& word) {
    images.mean = word == "imagenet" ? std::vector{0.485, 0.456, 0.406} : std::vector{0.0};
    images.deviation = word == "imagenet" ? std::vector{0.229, 0.224, 0.225} : std::vector{1.0};
  };
  app.add_option_function<std::string>("--normalize", normalize, "A known --mean and --std")
      ->transform(CLI::IsMember({"imagenet", "none"}, CLI::ignore_case))
      ->excludes("--mean", "--std");
  app.add_option("--pixel-max", images.white, "The value of white before those, such as 255; by default 1")
      ->check(positive);
  app.add_flag("--bgr,!--no-bgr", images.bgr, "Give the channels as blue, green, red");
  app.add_option("--image-bits", images.bits, "How many bits are in use in images of more than 8, such as 12")
      ->check(CLI::Range(8, 16));
  app.add_option("--image-channels", images.channels, "Where the input leaves it open")->check(CLI::IsMember({1, 3}));
  add_choice(app, "--image-layout", images.channels_last, {{"nchw", false}, {"nhwc", true}}, "Likewise");
}

void add_tokens(CLI::App& app, DataArguments& data) {
  const Group group(app, "Tokens");
  TokenOptions& tokens = data.options.tokens;
  app.add_option("--tokens", data.tokens, "Token ids (.npy, or raw), to predict each next one of")->type_name("FILE");
  app.add_option("--sequence-length", tokens.sequence_length, "The tokens of one sample")
      ->check(CLI::PositiveNumber.description(""))
      ->needs("--tokens");
  using enum DType;
  add_choice(app, "--token-type", tokens.raw_type,
             {{"uint8", kU8}, {"uint16", kU16}, {"uint32", kU32}, {"int16", kI16}, {"int32", kI32}, {"int64", kI64}},
             "Of a raw file");
}

}  // namespace

void add_data(CLI::App& app, DataArguments& data) {
  add_repeated(app, "--data", data.sources, "[NAME=]FILE",
               "Named arrays (.npz, .safetensors), a table (.csv, .parquet), a folder of images by class, or one array "
               "(.npy, IDX, .pb) or a folder of images or masks for an input or `target`");
  add_list(app, "--classes", data.options.classes, "NAME,...",
           "The classes in order; by default the model's, or else sorted");
  add_tables(app, data.options.table);
  add_images(app, data.options.images);
  add_tokens(app, data);
}

void add_training_data(CLI::App& app, DataArguments& data) {
  add_repeated(app, "--val", data.validation, "[NAME=]FILE", "Data to evaluate on, in any form of --data or --tokens");
  app.add_option("--val-split", data.validation_split, "Evaluate on this part of the data instead, drawn by the seed")
      ->type_name("FRACTION")
      ->excludes("--val");

  const Group group(app, "Augmenting images");
  Augmentation& augmentation = data.options.augmentation;
  const auto crop = [&augmentation] { augmentation.crop_scale = augmentation.crop_scale.value_or(0.5); };
  app.add_flag_callback("--random-crop", crop, "Crop anywhere, and at a random scale");
  app.add_option("--crop-scale", augmentation.crop_scale, "The least share of the usual crop's area; by default 0.5")
      ->needs("--random-crop");
  app.add_flag("--random-flip", augmentation.flip, "Mirror half of the images, left to right");
}

}  // namespace gradloom::cli
