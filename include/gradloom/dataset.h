/// Data, and how it is read for a model. docs/data.md has the rules.
#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "gradloom/learning.h"
#include "gradloom/tensor.h"

namespace gradloom {

class Model;

/// Samples, as arrays by name. A name is an input of the model or a loss's target, and axis 0 counts the samples,
/// unless the model has them elsewhere.
/// Copies share their content, and what is large stays in its files until a batch needs it.
class GRADLOOM_API Dataset {
 public:
  Dataset();
  Dataset(const Arrays& arrays);  // NOLINT(*-explicit-*)

  bool empty() const;
  std::vector<std::string> names() const;
  /// What the target's classes are called, in order, if the data names them.
  const std::vector<std::string>& classes() const;
  /// What a model that is trained on it keeps in its metadata, so that later data can be read alike.
  const std::map<std::string, std::string>& metadata() const;

  /// The samples to train on, and this fraction of them to validate on, which the seed draws evenly from the whole.
  /// Both keep their order, and the second is not augmented.
  std::pair<Dataset, Dataset> split(double fraction, std::uint64_t seed) const;

 private:
  friend struct DatasetAccess;
  struct Content;
  std::shared_ptr<const Content> content_;
};

/// A file of arrays, a table, a folder of images or of their masks, or a file of text or of tokens.
struct DataSource {
  std::string path;
  /// The input or target that it is for. Empty for named arrays, and wherever the model leaves no doubt.
  std::string name;
  bool holds_tokens = false;
};

/// What is not set here comes from the model's input, its metadata, or a preprocessor_config.json beside it.
struct ImageOptions {
  /// The height and the width, or one length for both.
  Shape size;
  /// The length that the shorter side is resized to before the centre is cut out. By default the least that fits.
  std::optional<std::int64_t> resize;
  /// Resizes the whole image to the size, whatever its proportions.
  std::optional<bool> stretch;
  std::optional<std::int64_t> channels;
  std::optional<bool> channels_last;
  /// A float input gets (pixel / 255 * white - mean) / deviation. By default 1, 0 and 1.
  std::optional<double> white;
  std::vector<double> mean;
  std::vector<double> deviation;
  /// The filter for resizing: nearest, box, bilinear (the default), hamming, bicubic or lanczos.
  std::optional<std::string> resample;
  /// Gives the channels as blue, green, red. `mean` and `deviation` still begin with red.
  std::optional<bool> bgr;
  /// How many bits are in use in images of more than 8, so that their white is 2^bits - 1.
  std::optional<std::int64_t> bits;
};

/// Changes to each image that depend only on the seed, the epoch and the sample.
struct Augmentation {
  /// If set, the crop is taken anywhere, and has from this share to all of the usual crop's area.
  std::optional<double> crop_scale;
  bool flip = false;
  std::uint64_t seed = 0;
};

struct TableOptions {
  std::vector<std::string> targets;
  /// The features, in order. By default those that the model remembers, or else all but the targets and `dropped`.
  std::vector<std::string> columns;
  std::vector<std::string> dropped;
  /// '.' or ',', and the other then groups thousands. By default either, as long as the table leaves no doubt.
  std::optional<char> decimal_mark;
  /// For CSV. What is not set is found from the file, or asked.
  std::optional<char> separator;
  std::optional<bool> header;
  /// Whether double quotes enclose cells. If not, they are ordinary characters.
  std::optional<bool> quotes;
};

struct TokenOptions {
  /// By default the length that the model's input fixes. For text it is the longest sample.
  std::optional<std::int64_t> sequence_length;
  /// Of a file that holds nothing but little-endian integers.
  std::optional<DType> raw_type;
};

struct TextOptions {
  /// A tokenizer.json, or its folder. By default it is looked for beside the model, and then one folder up.
  std::string tokenizer;
  /// The column of a table that holds each sample's text, or the two that hold a pair.
  std::vector<std::string> columns;
  /// How a bare encoder's tokens become one vector: mean or first. By default it is what 1_Pooling/config.json beside
  /// the tokenizer says, and otherwise mean.
  std::optional<std::string> pooling;
};

struct DataOptions {
  /// The losses that the data is for, which say what targets are needed. Without any, labels are not read.
  std::vector<Loss> losses;
  /// The classes' names, in order. By default those that the model has, or else the data's own, sorted.
  std::vector<std::string> classes;
  /// Disregards the model's classes, as a new head needs.
  bool new_classes = false;
  /// Data to read this like, such as the training data for the validation data.
  std::optional<Dataset> like;
  ImageOptions images;
  Augmentation augmentation;
  TableOptions table;
  TokenOptions tokens;
  TextOptions text;
  /// Is told of each decision that is made for the caller.
  std::function<void(const std::string&)> notify;
  /// For a run that is resumed, its `resumed_metadata`, so that it keeps the classes and preprocessing that it began
  /// with.
  std::map<std::string, std::string> resumed;
};

/// The files must stay as they are while the data is in use. An option for a form of data that none of the sources has
/// is a UsageError.
GRADLOOM_API Dataset read_dataset(const std::vector<DataSource>& sources, const Model& model,
                                  const DataOptions& options = {});

}  // namespace gradloom
