#include "dataset/texts.h"

#include "base/lists.h"
#include "data/tables/header.h"
#include "onnx/edit/pooling.h"
#include "training/ranking.h"

namespace gradloom {
namespace {

using text::Field;
using text::Form;

// Prose has no length of its own.
constexpr int64_t kProseLength = 512;

bool is_named(const onnx::Port& port, const char* word) { return lowercase(port.name).find(word) != std::string::npos; }

bool has_positions(const onnx::Port& port) { return port.dtype && (!port.shape || port.shape->size() == 2); }

// Whether a file that could also be a table of numbers may be text.
bool may_take_text(const onnx::Model& model, const data::Recipe& known, const DataOptions& options) {
  const onnx::Port* ids = token_input(model.graph);
  if (ids == nullptr || !options.table.columns.empty() || !known.features.empty()) return false;
  return ids->name == "input_ids" || !options.text.tokenizer.empty() || !text::tokenizer_beside(model.path).empty();
}

// Whether each text stands for itself as a whole, and is not one whose tokens are to be predicted.
bool is_for_encoder(const onnx::Model& model, const data::Recipe& known, const DataOptions& options) {
  const onnx::Port& output = model.graph.outputs[0];
  return !options.table.targets.empty() || options.new_classes || (known.text && !known.text->columns.empty()) ||
         (output.shape && output.shape->size() == 2) ||
         (options.losses.empty() && !onnx::has(onnx::names_of(model.graph.outputs), "logits"));
}

data::CsvRequest csv_request(const data::Strings& columns, const DataOptions& options, const Ask& ask) {
  return {options.table, chain(columns, options.table.targets, options.table.dropped), 1, ask};
}

Form choose_among(std::vector<Form> forms, const std::string& path, const DataOptions& options) {
  const std::string loss = options.losses.empty() ? "" : options.losses[0].kind;
  const auto is_for_other = [&](const Form& form) { return form.loss() != loss; };
  if (!std::ranges::all_of(forms, is_for_other)) std::erase_if(forms, is_for_other);
  data::Strings ways;
  for (const Form& form : forms) ways.push_back(data::list_some(form.columns));
  require(forms.size() == 1, "{} could be read by {}; leave some out with --drop, or choose with --loss", path,
          join(ways, ", or by "));
  return forms[0];
}

void check_losses_suit(const Form& form, const std::string& path, const DataOptions& options) {
  for (const Loss& loss : options.losses) {
    const bool suits = form.kind == Form::Kind::kEncoded
                           ? !ranks_sequences(loss)
                           : loss.kind == form.loss() || (loss.kind == "nll" && form.group() == 1);
    require(suits, "{} holds {}, for which the loss {} is not meant{}", path,
            form.columns.empty() ? "prose" : data::list_some(form.columns), loss.kind,
            form.loss().empty() ? "" : "; give --loss " + form.loss());
    require(form.kind == Form::Kind::kEncoded || (loss.target == Loss().target && !loss.shift_labels &&
                                                  loss.ignore_index == text::kUncounted && loss.padding_mask.empty()),
            "text says itself what counts; leave out --shift-labels, --ignore-index, --padding-mask and target=");
  }
}

// A label beside a pair may say that it is a bad one, which would otherwise be learnt as a good one.
void check_other_columns(const Form& form, const data::Strings& columns, const std::string& path) {
  const bool takes_pairs_as_good = form.kind == Form::Kind::kCompletion || form.kind == Form::Kind::kContrast;
  for (const size_t column : data::Header(columns).find({"label", "score"})) {
    require(!takes_pairs_as_good,
            "{0} has a '{1}', but each of its pairs would be learnt as a good one; remove the bad ones, and give "
            "--drop {1}",
            path, columns[column]);
  }
}

data::Samples padded(const std::shared_ptr<const Texts>& texts, Field field, DType dtype, const data::Locate& locate) {
  const text::Sequences::Summary& all = texts->sequences.summary();
  const int64_t width = texts->fixed_length.value_or(all.most.length);
  const auto read = [=, group = all.group](std::span<const int64_t> samples, int64_t /*epoch*/, DType to,
                                           std::byte* out) {
    Ints row(width);
    for (const int64_t sample : samples) {
      const text::Sequences::Extent extent = texts->sequences.extent(sample * group);
      texts->sequences.read(extent, extent.length, field, row);
      convert_elements(DType::kI64, row.data(), to, out, width);
      out += width * size_of(to);
    }
  };
  return {{dtype, {all.count / all.group, width}}, read, locate, true};
}

data::Samples counting(int64_t count, const data::Locate& locate) {
  const auto read = [](std::span<const int64_t> samples, int64_t /*epoch*/, DType to, std::byte* out) {
    convert_elements(DType::kI64, samples.data(), to, out, std::ssize(samples));
  };
  return {{DType::kI64, {count}}, read, locate, true};
}

}  // namespace

const onnx::Port* token_input(const std::vector<onnx::Port>& inputs) {
  const auto named = std::ranges::find(inputs, "input_ids", &onnx::Port::name);
  const auto ids = named != inputs.end() ? named : std::ranges::find_if(inputs, [](const onnx::Port& port) {
    return port.dtype && is_integer(*port.dtype) && !is_named(port, "mask") && port.name != "labels";
  });
  return ids != inputs.end() ? &*ids : nullptr;
}

std::optional<int64_t> fixed_token_count(const onnx::GraphDef& graph) {
  const onnx::Port* ids = token_input(graph);
  const bool is_fixed = ids != nullptr && ids->shape && ids->shape->size() == 2 && (*ids->shape)[1] > 0;
  return is_fixed ? std::optional((*ids->shape)[1]) : std::nullopt;
}

std::map<std::string, Field> token_fields(const onnx::GraphDef& graph) {
  const onnx::Port* ids = token_input(graph);
  check(ids != nullptr && has_positions(*ids),
        "the model has no integer input of two axes for token ids; its inputs are {}",
        data::list_some(onnx::names_of(graph.inputs)));
  std::map<std::string, Field> fields = {{ids->name, Field::kIds}};
  for (const onnx::Port& port : graph.inputs) {
    if (port.name == "attention_mask" || port.name == "input_mask" || port.name == "mask") {
      if (has_positions(port)) fields.emplace(port.name, Field::kMask);
    } else if (port.name == "token_type_ids" || port.name == "segment_ids") {
      fields.emplace(port.name, Field::kTypes);
    }
  }
  return fields;
}

text::Language language_for(const onnx::Model& model, const std::string& path) {
  if (!path.empty()) return text::Language(path);
  const std::string found = text::tokenizer_beside(model.path);
  require(!found.empty(), "there is no tokenizer.json beside {} or one folder up; give --tokenizer", model.label());
  text::Language language(found);
  const std::optional<data::TextRecipe> learnt = data::recipe_in(model.metadata).text;
  require(!learnt || learnt->tokenizer == language.checksum(),
          "{} is not the tokenizer that {} was trained with; name the right one with --tokenizer", found,
          model.label());
  return language;
}

std::optional<Form> find_form(const std::string& path, const onnx::Model* model, const data::Recipe& known,
                              const DataOptions& options) {
  data::Strings named = options.text.columns;
  require(named.size() <= 2, "--text names {} columns; expected one, or two for a pair", named.size());
  if (!data::has_rows(path)) return std::nullopt;
  const bool is_sure =
      model == nullptr || !named.empty() || (data::is_json(path) && token_input(model->graph) != nullptr);
  if (!is_sure && !may_take_text(*model, known, options)) return std::nullopt;
  const bool is_encoded =
      model == nullptr ? !named.empty() : named.size() == 2 || is_for_encoder(*model, known, options);
  if (named.empty() && known.text) named = known.text->columns;
  if (data::unzipped_extension_of(path) == ".txt" && named.empty() && options.table.targets.empty()) {
    return Form{Form::Kind::kProse};
  }

  const data::Strings expected = named.empty() ? text::form_columns() : named;
  const auto ignore = [](const Question& /*question*/) {};  // which reading the file asks again
  data::Strings columns =
      with_context(path, [&] { return data::open_table(path, csv_request(expected, options, ignore))->columns(); });
  // A table that has been tokenized often keeps its texts too.
  const onnx::Port* ids = model != nullptr ? token_input(model->graph) : nullptr;
  if (ids != nullptr && options.text.columns.empty() && onnx::has(columns, ids->name)) return std::nullopt;
  for (const size_t column : data::Header(columns).find(options.table.dropped)) columns[column].clear();
  std::vector<Form> forms = text::forms_among(columns);
  const bool is_contrast = !options.losses.empty() && options.losses[0].kind == "contrastive";
  if (!options.text.columns.empty() || (!named.empty() && !is_contrast)) {
    forms = {{Form::Kind::kText}};
    for (const size_t column :
         with_context(path, [&] { return data::Header(columns).find(named, {}, "for --text"); })) {
      forms[0].columns.push_back(columns[column]);
    }
  }
  if (forms.empty() && !is_sure) return std::nullopt;
  check(!forms.empty(),
        "{} has {}; expected 'text', 'messages', 'prompt' and 'completion', 'chosen' and 'rejected', or 'anchor' and "
        "'positive'. Rename them, or name a column of texts with --text",
        path, data::list_some(columns));
  Form form = choose_among(forms, path, options);
  if (form.kind == Form::Kind::kText && is_encoded) form.kind = Form::Kind::kEncoded;
  require(form.kind == Form::Kind::kEncoded || options.table.targets.empty(),
          "--target needs --text, to name the column of {} that holds the texts", path);
  check_other_columns(form, columns, path);
  return form;
}

text::TextFile text_file(const std::string& path, const Form& form, std::optional<int64_t> limit,
                         const DataOptions& options, const Ask& ask) {
  check_losses_suit(form, path, options);
  const auto notify = [tell = options.notify](const std::string& message) {
    if (tell) tell(message);
  };
  const std::optional<int64_t> given = options.tokens.sequence_length;
  int64_t length = given.value_or(limit.value_or(INT64_MAX));
  if (form.kind == Form::Kind::kProse && !given) {
    length = std::min(length, kProseLength);
    notify(strf("{} is cut into samples of {} tokens; --sequence-length sets another length", path, length));
  }
  require(length >= 2, "--sequence-length is {}; expected at least 2", length);
  return {path, form, csv_request(form.columns, options, ask), length, notify};
}

ReadText read_text(const std::string& path, const Form& form, const onnx::Model& model, const data::Recipe& known,
                   const DataOptions& options, const Ask& ask) {
  std::map<std::string, Field> fields = with_context(path, [&] { return token_fields(model.graph); });
  const onnx::Port& ids = *token_input(model.graph);
  const std::optional<int64_t> fixed = fixed_token_count(model.graph);
  text::Language language = language_for(model, options.text.tokenizer);
  const data::TextRecipe learnt = known.text.value_or(data::TextRecipe());
  if (learnt.day > 0) language.set_today(learnt.day);
  const bool is_cut_alike = learnt.length > 0 && !form.predicts_tokens();
  const text::TextFile file = text_file(path, form,
                                        fixed          ? fixed
                                        : is_cut_alike ? learnt.length
                                                       : language.longest(),
                                        options, ask);
  require(file.length <= fixed.value_or(file.length), "--sequence-length is {}, but the input '{}' takes {} tokens",
          file.length, ids.name, fixed.value_or(0));

  text::Sequences::Writer writer(form.predicts_tokens(), form.group());
  data::Spool rows(DType::kI64);
  int64_t count = 0;
  text::read_samples(file, language, [&](const std::vector<text::Sequence>& sample, int64_t row) {
    for (const text::Sequence& sequence : sample) {
      check(!sequence.ids.empty(), "found a text that has no tokens; fill it in, or remove it");
      writer.add(sequence);
    }
    rows.append(DType::kI64, &row, 1);
    ++count;
  });
  const char* unit = form.kind == Form::Kind::kProse ? "sample" : data::is_json(path) ? "line" : "row";
  const data::Locate locate = [path, unit, numbers = rows.finish({count})](int64_t sample) {
    return data::Origin{unit, std::to_string(numbers.integer_at(sample)), path};
  };

  if (form.predicts_tokens()) fields["target"] = Field::kNextIds;
  ReadText read = {std::make_shared<const Texts>(writer.finish(), fields, fixed)};
  for (const auto& [name, field] : fields) {
    const auto port = std::ranges::find(model.graph.inputs, name, &onnx::Port::name);
    const DType dtype = port != model.graph.inputs.end() ? port->dtype.value_or(DType::kI64) : DType::kI64;
    read.arrays.emplace(name, padded(read.texts, field, dtype, locate));
  }
  read.arrays.emplace(Texts::kNumbers, counting(count, locate));
  // A text's target is its own positive.
  if (form.kind == Form::Kind::kContrast) read.arrays.emplace("target", counting(count, locate));

  read.files = language.files();
  read.recipe = {.tokenizer = language.checksum(), .day = static_cast<std::int32_t>(language.today())};
  read.classes = language.classes();
  const std::optional<Shape>& output = model.graph.outputs[0].shape;
  const bool names_output = !options.losses.empty() && !options.losses[0].output.empty();
  const bool pools = !form.predicts_tokens() && (names_output || !output || output->size() != 2);
  require(!options.text.pooling || pools, "--pooling is for a bare encoder, with --new-head or --loss contrastive");
  const bool has_embedding = onnx::has(onnx::names_of(model.graph.outputs), onnx::kEmbeddingName);
  require(!options.text.pooling || !has_embedding,
          "the model has its own pooling, which gives '{}'; leave out --pooling", onnx::kEmbeddingName);
  if (form.predicts_tokens()) return read;
  if (form.kind == Form::Kind::kEncoded) read.recipe.columns = form.columns;
  read.recipe.length = file.length;
  read.recipe.pooling = options.text.pooling.value_or(learnt.pooling);
  if (read.recipe.pooling.empty()) read.recipe.pooling = pools && !has_embedding ? language.pooling() : "mean";
  return read;
}

}  // namespace gradloom
