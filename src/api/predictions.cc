// A model's outputs as a table.
#include <cmath>
#include <set>

#include "base/os/atomic_file.h"
#include "data/tables/table_io.h"
#include "dataset/dataset_access.h"
#include "files/model_access.h"
#include "gradloom/files.h"
#include "network/inference.h"
#include "onnx/evidence/classifier.h"

namespace gradloom {
namespace {

using data::Strings;
using Columns = std::vector<data::OutputColumn>;

// A spreadsheet has no more.
constexpr int64_t kMaxColumns = 16384;

// How a classifier's outputs are read.
struct Head {
  bool is_sigmoid;
  Strings classes;
  bool are_given;  // by an option
};

// If the model is a classifier, makes its logits its one output. That leaves out labels that are text, too.
std::optional<Head> find_head(onnx::Model& model, const data::Recipe& recipe, const Dataset& data) {
  const std::string asked = recipe.output.empty() ? model.graph.outputs[0].name : recipe.output;
  for (const std::string kind : {"cross-entropy", "nll", "bce"}) {
    if (!recipe.loss.empty() && recipe.loss != kind) continue;
    onnx::Model trial = model;
    try {
      onnx::Inquiry inquiry(model);
      const auto [loss, labels, has_no_logits] =
          onnx::attach_to_logits(trial, {.kind = kind, .output = asked}, views_of(data), inquiry);
      if (recipe.loss.empty() && !inquiry.questions().empty()) continue;
      if (recipe.loss.empty() && recipe.classes.empty() && (loss.output == asked || has_no_logits)) return std::nullopt;
      Head head = {kind == "bce", recipe.classes,
                   DatasetAccess::content_of(data).numbering == DatasetAccess::Content::Numbering::kOption};
      for (size_t i = 0; recipe.classes.empty() && i < labels.size(); ++i)
        head.classes.push_back(std::to_string(labels[i]));
      model = trial;
      std::erase_if(model.graph.outputs, [&](const onnx::Port& port) { return port.name != loss.output; });
      if (model.graph.outputs.empty()) model.graph.outputs = {{.name = loss.output}};
      return head;
    } catch (const Error&) {  // the model's probabilities do not suit this kind
      if (!recipe.loss.empty()) throw;
    }
  }
  return std::nullopt;
}

// The columns of an array that has a row for each sample.
std::vector<Tensor> columns_of(const Tensor& array) {
  const DType dtype = !is_float(array.dtype()) ? DType::kI64 : array.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  const Tensor values = converted(array, dtype);
  const int64_t rows = array.shape()[0];
  const int64_t width = element_count(sublist(array.shape(), 1));
  check(width <= kMaxColumns, "found an output of {} values for each sample, expected at most {}; write an .npz file",
        width, kMaxColumns);
  const int64_t bytes = size_of(dtype);
  std::vector<Tensor> columns;
  for (int64_t column = 0; column < width; ++column) {
    std::byte* next = columns.emplace_back(dtype, Shape{rows}).data();
    for (int64_t row = 0; row < rows; ++row)
      next = std::copy_n(values.data() + (row * width + column) * bytes, bytes, next);
  }
  return columns;
}

void add_columns(const Tensor& array, const std::string& prefix, const Strings& names, Columns& table) {
  const std::vector<Tensor> columns = columns_of(array);
  for (size_t i = 0; i < columns.size(); ++i) {
    const std::string numbered = columns.size() > 1 ? strf("{}_{}", prefix, i) : prefix;
    table.push_back({names.size() == columns.size() ? prefix + "_" + names[i] : numbered, columns[i]});
  }
}

void add_classes(const Tensor& scores, const Head& head, const Strings& targets, Columns& table) {
  check(squeezed(sublist(scores.shape(), 1)).size() <= 1,
        "found scores of {}, expected one for each sample and class; write an .npz file", type_of(scores));
  const int64_t rows = scores.shape()[0];
  int64_t width = element_count(sublist(scores.shape(), 1));
  std::vector<double> values = to_doubles(scores);
  if (head.is_sigmoid && width > 1) {
    for (double& value : values) value = 1 / (1 + std::exp(-value));
    return add_columns(from_doubles({DType::kF32, {rows, width}}, values), "probability", targets, table);
  }
  if (head.is_sigmoid) {  // a sigmoid is the softmax of 0 and its logit
    const std::vector<double> logits = std::exchange(values, {});
    for (const double logit : logits) values.insert(values.end(), {0, logit});
    width = 2;
  }
  Strings names = head.classes;
  check(width > 0 && std::ssize(names) <= width, "the model gives {} scores, but there are {} classes", width,
        names.size());
  require(std::ssize(names) == width || !head.are_given,
          "--classes has {} names, but the model has {} classes; name them all, in its order", names.size(), width);
  // A number alone could be the name of another class.
  const char* prefix = names.empty() ? "" : "output_";
  while (std::ssize(names) < width) names.push_back(strf("{}{}", prefix, names.size()));

  Strings predictions;
  for (int64_t row = 0; row < rows; ++row) {
    const std::span<double> shares = std::span(values).subspan(row * width, width);
    const auto best = std::ranges::max_element(shares);
    const double highest = *best;
    double total = 0;
    for (double& share : shares) total += share = std::exp(share - highest);
    for (double& share : shares) share /= total;
    predictions.push_back(std::isnan(total) ? "" : names[best - shares.begin()]);
  }
  table.push_back({"prediction", predictions});
  add_columns(from_doubles({DType::kF32, {rows, width}}, values), "probability", names, table);
}

data::OutputColumn identify(const Feed& feed, int64_t first, int64_t count) {
  const std::string kind = feed.origin(first).kind;
  Strings names;
  for (int64_t i = 0; i < count; ++i) names.push_back(data::valid_utf8(feed.origin(first + i).name));
  if (kind == "file") return {kind, names};
  Ints numbers;
  for (const std::string& name : names) numbers.push_back(std::stoll(name));
  return {kind, from_ints({DType::kI64, {count}}, numbers)};
}

// An output may be named like another column, or in another encoding than a table's.
void mend_names(Columns& table) {
  std::set<std::string> taken;
  for (data::OutputColumn& column : table) {
    column.name = data::valid_utf8(column.name);
    while (!taken.insert(column.name).second) column.name += '_';
  }
}

}  // namespace

bool is_table_name(const std::string& path) { return data::is_table(path); }

void write_predictions(const std::string& path, const Model& model, const Dataset& data, const RunOptions& options) {
  Files().reads(model).reads(data).uses(options).writes("the predictions", path).check();
  onnx::Model runnable = ModelAccess::of(model);
  const data::Recipe recipe = data.metadata().empty() ? recipe_of(runnable) : data::recipe_in(data.metadata());
  const std::optional<Head> head = with_context(runnable.label(), [&] { return find_head(runnable, recipe, data); });
  Workspace workspace(options);
  const Network network(runnable, {}, std::nullopt, data, options, workspace,
                        {.takes_arrays_whole = takes_whole(data, options)});
  Inference inference(network, Forms::as_specified(), options, workspace);

  AtomicFile file(path);
  const std::string writing = "cannot write " + path;
  const auto writer = with_context(writing, [&] { return data::create_table(path, file.descriptor()); });
  inference.stream(data, [&](const Feed& feed, int64_t first, const std::vector<Tensor>& outputs) {
    with_context(writing, [&] {
      Columns table = {identify(feed, first, outputs[0].shape()[0])};
      if (head) {
        add_classes(outputs[0], *head, recipe.targets, table);
      } else if (outputs.size() == 1) {
        add_columns(outputs[0], "prediction", recipe.targets.size() > 1 ? recipe.targets : Strings(), table);
      } else {
        for (size_t i = 0; i < outputs.size(); ++i) add_columns(outputs[i], runnable.graph.outputs[i].name, {}, table);
      }
      mend_names(table);
      writer->write(table);
    });
  });
  with_context(writing, [&] { writer->finish(); });
  file.commit();
}

}  // namespace gradloom
