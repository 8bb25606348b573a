// Reading each kind of data for a model's inputs.

#include "data/array_file.h"
#include "data/classes.h"
#include "data/images/choose_recipe.h"
#include "data/images/masks.h"
#include "data/tables/table.h"
#include "data/tables/table_io.h"
#include "data/tokens.h"
#include "dataset/dataset_access.h"
#include "dataset/idle_options.h"
#include "dataset/texts.h"
#include "files/model_access.h"
#include "gradloom/files.h"
#include "onnx/edit/default_inputs.h"
#include "onnx/evidence/missing_values.h"
#include "onnx/format/editor.h"
#include "training/loss.h"

namespace gradloom {
namespace {

using data::Samples;
using onnx::Port;

// What a new head learns from classes that have names.
const Loss kClassification = {.kind = "cross-entropy"};
const onnx::Matter kDecimalComma = {"table", "decimal_comma"};
const onnx::Matter kNumberedHeader = {"table", "numbered_header"};

bool holds_arrays(const DataSource& source) {
  return !source.holds_tokens && !is_folder(source) && !data::has_rows(source.path);
}

std::optional<Shape> sample_shape(const Port& port) {
  return port.shape && !port.shape->empty() ? std::optional(sublist(*port.shape, 1)) : std::nullopt;
}

std::optional<int64_t> sample_size(const Port& port) {
  const std::optional<Shape> shape = sample_shape(port);
  return shape && !contains(*shape, Port::kDynamic) ? std::optional(element_count(*shape)) : std::nullopt;
}

// Whether the model deals with NaN in some input, where NaN then stands for a missing value.
bool handles_missing(const onnx::Model& model) {
  const onnx::Names outputs = onnx::names_of(model.graph.outputs);
  return std::ranges::any_of(model.graph.inputs, [&](const Port& input) {
    return onnx::handles_missing(model.graph, input.name, outputs, {});
  });
}

struct Images {
  data::Folder folder;
  data::FolderRequest request;
};

class Reader {
 public:
  Reader(const onnx::Model& model, const DataOptions& options)
      : model_(model),
        options_(options),
        recipe_(options.like ? data::recipe_in(options.like->metadata()) : data::Recipe()) {
    if (!options.like || options.like->metadata().empty()) recipe_ = recipe_of(model);
    if (options.new_classes && !options.like) recipe_.classes.clear();
    content_.known = recipe_;
    if (!options.like) follow_resumed_run();
    name_classes();
    const auto reads_target = [](const Loss& loss) { return needs_target(loss) && loss.target == "target"; };
    const auto loss = std::ranges::find_if(options.losses, reads_target);
    if (loss != options.losses.end()) loss_ = &*loss;
  }

  Dataset read(const std::vector<DataSource>& sources) {
    try {
      add_all(sources);
    } catch (const Error&) {  // the cause may be the answer that was assumed
      if (content_.questions.empty()) throw;
      content_ = {.questions = content_.questions};
    }
    return DatasetAccess::make(content_);
  }

 private:
  // Arrays go first, since the other kinds fill whatever inputs those leave.
  void add_all(std::vector<DataSource> sources) {
    // C and Python take any file that comes with a length for one of tokens.
    for (DataSource& source : sources) {
      const bool may_be_text = data::has_rows(source.path);
      if (may_be_text && !options_.tokens.raw_type) source.holds_tokens = false;
    }
    std::ranges::stable_partition(sources, holds_arrays);
    const auto tables = std::ranges::count_if(
        sources, [](const DataSource& source) { return data::is_table(source.path) && source.name != "target"; });
    for (const DataSource& source : sources) {
      if (holds_masks(source, sources)) masks_.insert(source.name);
    }
    std::map<std::string, text::Form> forms;
    for (const DataSource& source : sources) {
      if (holds_arrays(source) || source.holds_tokens || is_folder(source) || !source.name.empty()) continue;
      if (auto form = find_form(source.path, &model_, recipe_, options_)) forms.emplace(source.path, std::move(*form));
    }
    refuse_idle_options(sources, options_, !forms.empty());
    for (const DataSource& source : sources) {
      if (holds_arrays(source)) {
        add_arrays(source);
      } else if (!holds_masks(source, sources)) {
        source.holds_tokens           ? add_tokens(source)
        : is_folder(source)           ? add_images(source)
        : forms.contains(source.path) ? add_text(source, forms.at(source.path))
                                      : add_table(source, tables == 1);
        content_.is_list = true;
      }
    }
    for (const DataSource& source : sources) {
      if (holds_masks(source, sources)) add_masks(source);
    }
    require(
        has_target_column_ || options_.table.targets.empty() || loss_ == nullptr || options_.like || sources.empty(),
        "--target names a column, but other data gives the target; leave one out, or use --drop");
    if (is_remembered_ || !options_.classes.empty() || model_.metadata.contains(data::kRecipeKey)) {
      if (loss_ != nullptr) {
        recipe_.loss = loss_->kind;
        // A new head on an encoder's tensor is the model's one output.
        recipe_.output = content_.texts && options_.new_classes ? "" : loss_->output;
        if (!has_classes(*loss_)) recipe_.classes.clear();
      }
      content_.metadata[data::kRecipeKey] = to_json(recipe_);
    }
  }

  void ask(Question question) { content_.questions.push_back(std::move(question)); }
  void notify(const std::string& message) const {
    if (options_.notify) options_.notify(message);
  }
  // For a note that would only repeat what was said of the training data.
  void notify_once(const std::string& message) const {
    if (!options_.like) notify(message);
  }

  bool lacks_target() const {
    return loss_ != nullptr && !content_.arrays.contains("target") && !masks_.contains("target");
  }

  // A folder holds masks if it is given for a target, or for an input of labels beside a folder of images.
  bool holds_masks(const DataSource& source, const std::vector<DataSource>& sources) const {
    if (!is_folder(source) || source.name.empty()) return false;
    const bool is_beside_images = std::ranges::count_if(sources, is_folder) > 1;
    const auto input = std::ranges::find(model_.graph.inputs, source.name, &Port::name);
    if (input == model_.graph.inputs.end()) return is_beside_images || source.name == "target";
    return is_beside_images && input->dtype == DType::kI64;
  }

  void add(const std::string& name, const Samples& samples, const DataSource& source) {
    check(content_.arrays.emplace(name, samples).second, "the array '{}' is given twice, the second time in {}", name,
          source.path);
  }

  // A run keeps the classes and the preprocessing that it began with, whatever would be chosen or asked now.
  void follow_resumed_run() {
    const data::Recipe begun = data::recipe_in(options_.resumed);
    if (begun.image) recipe_.image = begun.image;
    if (begun.text) recipe_.text = begun.text;
    if (!begun.classes.empty() && options_.classes.empty()) recipe_.classes = begun.classes;
  }

  // An output that was trained for one class never comes to stand for another.
  void name_classes() {
    using enum DatasetAccess::Content::Numbering;
    const data::Strings& given = options_.classes;
    const data::Classes known = with_context(model_.label(), [&] { return data::Classes(recipe_.classes); });
    bool are_known = !recipe_.classes.empty();
    for (int64_t i = 0; i < std::ssize(given); ++i) {
      const std::optional<int64_t> number = known.find(given[i]);
      are_known = are_known && number;
      require(number.value_or(i) == i,
              "--classes would make '{}' class {}, but {} has it as class {}; leave out --classes, or give --new-head",
              given[i], i, model_.label(), number.value_or(i));
    }
    content_.numbering = are_known ? kModel : given.empty() ? kSorted : kOption;
    if (!are_known && !given.empty()) recipe_.classes = given;
  }

  // An answer is remembered for the same doubt alone, since another table may be from another country.
  std::optional<char> settle_decimal_mark(const std::string& form) {
    const onnx::Matter matter = {"decimal_mark", form};
    if (const std::optional<char> given = options_.table.decimal_mark) return content_.answers[matter] = *given;
    const auto remembered = onnx::Inquiry(model_).settle(matter, onnx::Evidence<char>());
    return remembered ? std::optional(remembered->value == ',' ? ',' : '.') : std::nullopt;
  }

  bool is_remembered(const onnx::Matter& habit) const {
    return (options_.like && DatasetAccess::content_of(*options_.like).answers.contains(habit)) ||
           onnx::Inquiry(model_).settle(habit, onnx::Evidence<bool>());
  }

  void set_classes(const data::Strings& classes) {
    if (classes.empty()) return;
    if (recipe_.classes.empty())
      notify(strf("the {} classes are, from 0: {}", classes.size(), data::list_some(classes)));
    content_.classes = recipe_.classes = classes;
  }

  // The inputs that the source is to fill: the one that it names, or else those that have no array and no default.
  std::vector<Port> inputs_for(const DataSource& source) const {
    std::set<std::string> given = masks_;
    given.insert(source.name);
    for (const auto& [name, array] : content_.arrays) given.insert(name);
    onnx::Model bound = model_;
    onnx::bind_default_inputs(bound, given);
    std::vector<Port> inputs = bound.graph.inputs;
    std::erase_if(inputs, [&](const Port& port) {
      return source.name.empty() ? given.contains(port.name) : port.name != source.name;
    });
    return inputs;
  }

  Port input_for(const DataSource& source) const {
    const std::vector<Port> inputs = inputs_for(source);
    check(inputs.size() == 1, "{0}: expected one input that it is for, but the model has {1}; give it as NAME={0}",
          source.path, data::list_some(onnx::names_of(model_.graph.inputs)));
    return inputs[0];
  }

  void add_arrays(const DataSource& source) {
    const data::Locate locate = data::counted_in(source.path);
    if (!source.name.empty()) {
      const bool is_proto = data::extension_of(source.path) == ".pb";
      add(source.name, {is_proto ? data::StoredArray(read_array(source.path)) : data::open_array(source.path), locate},
          source);
      return;
    }
    const data::StoredArrays arrays = data::open_arrays(source.path, options_.notify);
    check(!arrays.empty(), "{} holds no arrays", source.path);
    for (const auto& [name, array] : arrays) add(name, {array, locate}, source);
  }

  // Leaves out a question that was asked already, of another folder or of the training data.
  void ask_of_images(Question question) {
    const Dataset like = options_.like.value_or(Dataset());
    const std::vector<Question> asked = chain(content_.questions, DatasetAccess::content_of(like).questions);
    if (std::ranges::count(asked, question.options, &Question::options) == 0) ask(std::move(question));
  }

  data::ImageRecipe choose_recipe(const Port& port, const DataSource& source) {
    const data::RecipeRequest request = {
        .declared = {port.dtype.value_or(DType::kF32), sample_shape(port).value_or(Shape())},
        .options = options_.images,
        .remembered = recipe_.image,
        .described = recipe_.image ? data::Description() : data::describe_pixels(model_.metadata, model_.path),
        .is_pretrained = options_.new_classes,
        .ask = std::bind_front(&Reader::ask_of_images, this)};
    if (!request.described.source.empty()) notify_once(strf("preparing the images by {}", request.described.source));
    if (request.described.lowers_labels && !options_.new_classes) lowers_labels_ = true;
    return with_context(strf("the input '{}', for the images in {}", port.name, source.path),
                        [&] { return data::choose_image_recipe(request); });
  }

  void add_images(const DataSource& source) {
    check(!data::is_table(source.path), "{}: found a folder, expected one file; join its parts", source.path);
    const Port port = input_for(source);
    const DType dtype = port.dtype.value_or(DType::kF32);
    const data::ImageRecipe image = choose_recipe(port, source);
    const data::FolderRequest request = {image,
                                         options_.augmentation,
                                         dtype,
                                         lacks_target(),
                                         recipe_.classes,
                                         std::bind_front(&Reader::notify, this),
                                         std::bind_front(&Reader::ask_of_images, this)};
    const data::Folder folder = data::read_folder(source.path, request);
    // For an integer input it may answer a question of the validation data.
    const bool uses_bits = folder.has_deep_images || !is_float(dtype);
    require(uses_bits || options_.images.bits.value_or(8) == 8 || options_.like || images_,
            "{} holds no image of more than 8 bits; leave out --image-bits", source.path);
    if (!images_) follow(images_.emplace(Images{folder, request}));
    notify_once(strf("the images are {}", describe(image, dtype)));
    add(port.name, folder.images, source);
    if (folder.labels) {
      add("target", *folder.labels, source);
      set_classes(folder.classes);
    }
    recipe_.image = image;
    is_remembered_ = true;
  }

  // Lays the arrays over the images, but for an input that the model takes at the size that its array has.
  void follow(const Images& images) {
    const data::ImageRecipe& recipe = images.request.recipe;
    for (auto& [name, array] : content_.arrays) {
      const auto input = std::ranges::find(model_.graph.inputs, name, &Port::name);
      const bool is_fixed = input != model_.graph.inputs.end() && sample_size(*input) == array.sample_size();
      if (is_fixed && !(contains(array.shape(), recipe.height) && contains(array.shape(), recipe.width))) continue;
      array = with_context(strf("the array '{}'", name),
                           [&] { return data::follow_images(array, images.folder, images.request); });
    }
  }

  void add_masks(const DataSource& source) {
    check(
        !lowers_labels_,
        "{}: the model's preprocessor_config.json asks for do_reduce_labels, which is not supported; lower the masks' "
        "labels by 1, with 255 for 0, and set it to false",
        source.path);
    if (!images_) fail("{}: masks are paired with images by name, so those must be a folder too", source.path);
    add(source.name, data::read_masks(source.path, images_->folder, images_->request), source);
    if (loss_ != nullptr && !has_classes(*loss_)) {
      notify_once(
          strf("'{}' holds the grey values of the masks as they are stored, and is not scaled as the images are",
               source.name));
    }
  }

  // A model remembers one list of features, so none where several tables fill its inputs.
  void add_table(const DataSource& source, bool has_one_table) {
    data::TableRequest request = {.needs_target = lacks_target() && (source.name.empty() || source.name == "target"),
                                  .target_may_be_text = loss_ != nullptr && has_classes(*loss_),
                                  .accepts_missing = handles_missing(model_),
                                  .known = recipe_,
                                  .options = options_.table,
                                  .notify = std::bind_front(&Reader::notify, this),
                                  .ask = std::bind_front(&Reader::ask, this),
                                  .settle_decimal_mark = std::bind_front(&Reader::settle_decimal_mark, this)};
    request.habits = {is_remembered(kDecimalComma), is_remembered(kNumberedHeader)};
    if (!has_one_table) request.known.features.clear();
    if (source.name != "target" && !content_.texts) {
      for (const Port& port : source.name.empty() ? inputs_for(source) : std::vector{input_for(source)}) {
        check(port.dtype.has_value(), "{}: the input '{}' is no tensor of numbers, which is not supported",
              model_.label(), port.name);
        request.inputs.push_back({port.name, *port.dtype, sample_size(port)});
      }
    }
    for (const Loss& loss : options_.losses) {
      if (loss.target != "target" && !content_.arrays.contains(loss.target))
        request.other_targets.push_back(loss.target);
    }
    const data::Table table = data::read_table(source.path, request);
    require(!table.arrays.empty(),
            "{} would not be read, since other data fills the model's inputs; join the files into one", source.path);
    has_target_column_ = has_target_column_ || request.needs_target;
    for (const auto& [name, array] : table.arrays) add(name, array, source);
    if (table.habits.decimal_comma) content_.answers[kDecimalComma] = 1;
    if (table.habits.numbered_header) content_.answers[kNumberedHeader] = 1;
    set_classes(table.classes);
    if (request.known.features.empty() && options_.table.columns.empty() && table.features.size() > 1) {
      notify(strf("the features are, in order: {}", data::list_some(table.features)));
    }
    if (!table.features.empty() && has_one_table) recipe_.features = table.features;
    if (!table.targets.empty()) recipe_.targets = table.targets;
    is_remembered_ = true;
  }

  // Labels beside the texts are read as any table's are.
  void add_text(const DataSource& source, const text::Form& form) {
    require(!content_.texts, "{} is a second file of text; join them into one", source.path);
    const ReadText read = read_text(source.path, form, model_, recipe_, options_, std::bind_front(&Reader::ask, this));
    for (const auto& [name, array] : read.arrays) add(name, array, source);
    content_.texts = read.texts;
    content_.other_files = read.files;
    content_.implied_loss = form.loss();
    recipe_.text = read.recipe;
    is_remembered_ = true;
    const bool has_labels = form.kind == text::Form::Kind::kEncoded;
    const bool may_imply =
        has_labels && options_.losses.empty() && (options_.new_classes || !options_.table.targets.empty());
    if (!has_labels && options_.losses.empty()) recipe_.loss = form.loss();
    if (may_imply) loss_ = &kClassification;
    if (has_labels && lacks_target()) add_table(source, false);
    if (may_imply && !content_.classes.empty()) content_.implied_loss = kClassification.kind;
    const bool is_renumbered =
        !std::ranges::equal(content_.classes, read.classes, {}, data::case_folded, data::case_folded);
    if (content_.numbering == DatasetAccess::Content::Numbering::kSorted && !options_.new_classes &&
        !content_.classes.empty() && !read.classes.empty() && is_renumbered) {
      ask({strf("Are the model's classes {}, as its config.json says? Sorted, those of {} are {}.",
                data::list_some(read.classes), source.path, data::list_some(content_.classes)),
           {},
           {data::spell_classes(read.classes), "--new-head"}});
    }
  }

  void add_tokens(const DataSource& source) {
    std::vector<Port> inputs = inputs_for(source);
    const auto is_mask = [](const Port& port) { return lowercase(port.name).find("mask") != std::string::npos; };
    const Port* ids = token_input(inputs);
    check(ids != nullptr, "{}: the model has no integer input for tokens; its inputs are {}", source.path,
          data::list_some(onnx::names_of(model_.graph.inputs)));
    const int64_t length = options_.tokens.sequence_length.value_or(sample_size(*ids).value_or(0));
    require(length >= 1, "the input '{}' does not fix a length; give --sequence-length", ids->name);
    check(sample_size(*ids).value_or(length) == length, "--sequence-length is {}, but the input '{}' takes {} tokens",
          length, ids->name, sample_size(*ids).value_or(0));

    const data::StoredArray tokens = data::open_tokens(source.path, options_.tokens.raw_type);
    const int64_t spare = lacks_target() ? 1 : 0;
    const Samples sequences = data::sequences_of(tokens, source.path, length, spare, 0);
    if (const int64_t unused = data::count_unused(tokens, length, spare); unused > 0) {
      notify(strf(
          "{}: {} of its {} tokens are not used, since they are left at the end{} and fill no --sequence-length of {}",
          source.path, unused, tokens.type().size(), tokens.type().rank() > 1 ? " of a row" : "", length));
    }
    add(ids->name, sequences, source);
    if (spare > 0) add("target", data::sequences_of(tokens, source.path, length, spare, 1), source);
    for (const Port& port : inputs) {
      // A transformer that computes its own loss shifts its labels itself.
      if (port.name == "labels") add(port.name, sequences, source);
      if (!is_mask(port) || !port.dtype || is_float(*port.dtype)) continue;
      const Samples ones(data::StoredArray(filled({*port.dtype, {1, length}}, 1)), data::counted_in(""));
      add(port.name, ones.subset(sequences.count(), [](int64_t /*sample*/) { return 0; }, true), source);
      notify_once(strf("the tokens have no padding; using ones for '{}'", port.name));
    }
  }

  const onnx::Model& model_;
  const DataOptions& options_;
  data::Recipe recipe_;
  const Loss* loss_ = nullptr;  // the first that reads "target"
  bool is_remembered_ = false;
  bool has_target_column_ = false;
  bool lowers_labels_ = false;
  std::set<std::string> masks_;   // the arrays that folders of masks give
  std::optional<Images> images_;  // the first folder, which those are paired with
  DatasetAccess::Content content_;
};

}  // namespace

Dataset read_dataset(const std::vector<DataSource>& sources, const Model& model, const DataOptions& options) {
  std::ranges::for_each(options.losses, check_loss);
  const double scale = options.augmentation.crop_scale.value_or(1);
  require(scale >= 0.01 && scale <= 1, "--crop-scale is {}, expected from 0.01 to 1", scale);
  return Reader(ModelAccess::of(model), options).read(sources);
}

data::Recipe recipe_of(const onnx::Model& model) {
  data::Recipe recipe = with_context(model.label(), [&] { return data::recipe_in(model.metadata); });
  for (const onnx::NodeDef& node : model.graph.nodes) {
    if (recipe.classes.empty()) recipe.classes = onnx::attribute_or(node, "classlabels_strings", onnx::Names());
  }
  return recipe;
}

}  // namespace gradloom
