#include <tuple>
#include <utility>

#include "onnx/evidence/hints.h"
#include "onnx/evidence/restore_steps.h"

namespace gradloom::onnx {
namespace {

using enum Strength;

bool is_transpose(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape().size() == 2 && b.shape() == Shape{a.shape()[1], a.shape()[0]} &&
         std::equal(a.data(), a.data() + size_of(a.dtype()), b.data()) && identical(transposed(a), b);
}

// Positions [begin, end) of one axis of a matrix.
Tensor part_of(const Tensor& matrix, int64_t axis, int64_t begin, int64_t end) {
  return axis == 0 ? rows_of(matrix, begin, end).clone() : transposed(rows_of(transposed(matrix), begin, end));
}

std::string ends_of(const Tensor& tensor) {
  const std::string_view bytes(tensor.data<char>(), tensor.bytes());
  const size_t width = size_of(tensor.dtype());
  return std::string(bytes.substr(0, width)).append(bytes.substr(bytes.size() - width));
}

// The nodes compute an initializer, whose place they take.
void replace_initializers(GraphDef& graph, const std::vector<NodeDef>& nodes) {
  for (const NodeDef& node : nodes) graph.initializers.erase(node.outputs[0]);
  graph.nodes = chain(nodes, graph.nodes);
}

class CopyFinder {
 public:
  CopyFinder(Model& model, Sharing& sharing) : graph_(model.graph), sharing_(sharing), clues_(model), fresh_(model) {
    for (Parameter& parameter : find_parameters(model)) add(std::move(parameter));
    // Of two copies, the one that comes first stays.
    std::ranges::stable_sort(weights_, {}, [&](const Weight& w) {
      return std::tuple(!clues_.pytorch.lists(w.name), !w.is_embedding, clues_.exporter.is_generated(w.name));
    });
  }

  Names run() {
    // Weights are grouped by their first and last elements, which a transpose leaves in place.
    std::map<std::string, std::vector<const Weight*>> alike;
    std::vector<const Weight*> embeddings;
    for (const Weight& copy : weights_) {
      std::vector<const Weight*>& originals = alike[ends_of(copy.value)];
      if (std::ranges::any_of(originals, [&](const Weight* original) { return tie(*original, copy); }) ||
          std::ranges::any_of(embeddings, [&](const Weight* embedding) { return tie_part(*embedding, copy); })) {
        continue;
      }
      originals.push_back(&copy);
      if (copy.is_embedding) embeddings.push_back(&copy);
    }
    replace_initializers(graph_, nodes_);
    graph_.initializers.merge(rests_);
    return tied_;
  }

 private:
  struct Weight : Parameter {
    Tensor value;
    Provenance source;
    bool is_embedding = false;
    bool is_projection = false;
  };

  void add(Parameter parameter) {
    const Initializer& initializer = graph_.initializers.at(parameter.name);
    if (!parameter.may_train() || initializer.value.size() == 0 || is_uniform(initializer.value)) return;
    const Provenance source = clues_.pytorch.of(parameter.name, initializer.metadata);
    Weight& weight = weights_.emplace_back(Weight{std::move(parameter), initializer.value, source});
    for (const Use& use : weight.value.shape().size() == 2 ? clues_.uses.of(weight.name) : UseList()) {
      weight.is_embedding |= use.is({"Gather"}) && use.input == 0;
      weight.is_projection |= use.is({"MatMul", "Gemm", "Einsum"}) && use.input == 1;
    }
  }

  bool tie(const Weight& original, const Weight& copy) {
    const bool is_equal = identical(original.value, copy.value);
    if (!is_equal && !is_transpose(original.value, copy.value)) return false;
    if (!sharing_.is_copy(original, copy, about(original, copy, is_equal))) return false;
    // A head that is its own transpose, as one that starts as the identity is, is read as the layer's weight would be.
    const bool transposes =
        !is_equal || (original.is_transposed != copy.is_transposed && is_transpose(original.value, copy.value));
    nodes_.push_back(
        {.op_type = transposes ? "Transpose" : "Identity", .inputs = {original.name}, .outputs = {copy.name}});
    tied_.push_back(original.name);
    return true;
  }

  Evidence<bool> about(const Weight& original, const Weight& copy, bool is_equal) const {
    Evidence<bool> evidence;
    if (original.source.kind != Provenance::Kind::kUnknown && copy.source.kind != Provenance::Kind::kUnknown) {
      evidence.add(kRecord, original.source == copy.source, "by the exporter's record");
    }
    const bool are_named = !clues_.exporter.is_generated(original.name) && !clues_.exporter.is_generated(copy.name);
    if (are_named && clues_.exporter.is_pytorch())
      evidence.add(kProof, kSeparate, "the exporter names a shared parameter once");
    if (original.is_embedding && copy.is_projection) evidence.add(kProof, kShared, "an embedding and its head");
    const bool was_merged = graph_.initializers.at(copy.name).metadata.contains(kMergedIntoKey);
    const Pattern pattern = pattern_of(copy.value);
    const bool is_drawn = pattern == Pattern::kIrregular || pattern == Pattern::kRepeating;
    if (are_named || was_merged || !is_drawn) evidence.add(kProof, kSeparate, "they only start alike");
    const bool is_symmetric = is_equal && is_transpose(original.value, copy.value);
    if (is_symmetric) evidence.add(kProof, kSeparate, "a symmetric matrix is its transpose by chance");
    const UseList first = clues_.uses.direct(original.name);
    const UseList second = clues_.uses.direct(copy.name);
    const Names layers =
        first.empty() || second.empty() ? Names{"", " "} : clues_.layers_of({first[0], second[0]}, false);
    if (!is_equal || layers[0] == layers[1] || !clues_.exporter.is_generated(original.name)) {
      evidence.add(kStructure, kShared, "the exporter computed one from the other");
    }
    evidence.add(kSuggestion, kShared, "the exporter writes a layer that is called twice as it writes a copied one");
    return evidence;
  }

  // A head that begins with the embedding, and goes on with further rows or columns of its own.
  bool tie_part(const Weight& embedding, const Weight& head) {
    const Shape& shape = head.value.shape();
    const Tensor& table = embedding.value;
    if (!head.is_projection || head.value.dtype() != table.dtype() ||
        !std::equal(table.data(), table.data() + size_of(table.dtype()), head.value.data())) {
      return false;
    }
    for (const bool transposes : {true, false}) {
      const Shape part = transposes ? Shape{table.shape()[1], table.shape()[0]} : table.shape();
      const int64_t axis = part[0] == shape[0] ? 1 : 0;
      if (part[1 - axis] != shape[1 - axis] || part[axis] >= shape[axis] ||
          !identical(part_of(head.value, axis, 0, part[axis]), transposes ? transposed(table) : table)) {
        continue;
      }
      const Metadata& metadata = graph_.initializers.at(head.name).metadata;
      Evidence<bool> evidence;
      if (!clues_.pytorch.empty())
        evidence.add(kRecord, was_folded_from(metadata, embedding.source.name), "by the record");
      evidence.add(kProof, kShared, "an embedding and its head");
      if (!sharing_.is_copy(embedding, head, evidence)) return false;
      const std::string rest = fresh_.take(head.name + "_rest");
      const std::string first = transposes ? fresh_.take(head.name + "_tied") : embedding.name;
      rests_[rest] = {part_of(head.value, axis, part[axis], shape[axis]), {{kMergedIntoKey, head.name}}};
      if (transposes) nodes_.push_back({.op_type = "Transpose", .inputs = {embedding.name}, .outputs = {first}});
      nodes_.push_back(
          {.op_type = "Concat", .inputs = {first, rest}, .outputs = {head.name}, .attributes = {{"axis", axis}}});
      tied_.push_back(embedding.name);
      return true;
    }
    return false;
  }

  GraphDef& graph_;
  Sharing& sharing_;
  SharingClues clues_;
  FreshNames fresh_;
  std::vector<Weight> weights_;
  std::vector<NodeDef> nodes_;
  std::map<std::string, Initializer> rests_;
  Names tied_;
};

// Its own name counts before those that it also goes by.
Parameter parameter_named(const std::string& pattern, std::vector<Parameter> parameters) {
  check_patterns("--tie", {pattern}, parameters);
  const bool is_own = std::ranges::count(parameters, pattern, &Parameter::name) > 0;
  std::erase_if(parameters,
                [&](const Parameter& one) { return is_own ? one.name != pattern : !matches(pattern, one); });
  check(parameters.size() == 1, "--tie '{}' matches {} tensors, such as '{}' and '{}'; name one", pattern,
        parameters.size(), parameters.front().name, parameters.back().name);
  return parameters[0];
}

}  // namespace

Names tie_copies(Model& model, Sharing& sharing) { return CopyFinder(model, sharing).run(); }

void tie_pair(Model& model, const std::string& first, const std::string& second) {
  const std::vector<Parameter> parameters = find_parameters(model);
  const Parameter original = parameter_named(first, parameters);
  const Parameter copy = parameter_named(second, parameters);
  if (original.name == copy.name) return;
  const Tensor& a = model.graph.initializers.at(original.name).value;
  const Tensor& b = model.graph.initializers.at(copy.name).value;
  const bool may_transpose = a.shape().size() == 2 && b.shape() == Shape{a.shape()[1], a.shape()[0]};
  check(a.dtype() == b.dtype() && (a.shape() == b.shape() || may_transpose),
        "--tie: '{}' is {}, but '{}' is {}; expected one type, or its transpose", first, type_of(a), second,
        type_of(b));
  const bool transposes =
      may_transpose && !identical(a, b) &&
      (a.shape() != b.shape() || is_transpose(a, b) || original.is_transposed != copy.is_transposed);
  replace_initializers(
      model.graph,
      {{.op_type = transposes ? "Transpose" : "Identity", .inputs = {original.name}, .outputs = {copy.name}}});
  sort_nodes(model.graph);
}

// At a fixed batch size, an exporter folds `class_token.expand(batch, -1, -1)` into one tensor, and so it does what a
// recurrent cell makes of a first state of zeros, which is its bias.
Names tie_batch_copies(Model& model, const Precedent& precedent) {
  const std::vector<Port>& inputs = model.graph.inputs;
  const Shape first_input = inputs.empty() ? Shape() : inputs[0].shape.value_or(Shape());
  if (first_input.empty() || first_input[0] < 2) return {};
  const int64_t batch = first_input[0];
  const PyTorchRecord pytorch(model);
  FreshNames fresh(model);
  std::vector<NodeDef> nodes;
  std::map<std::string, Initializer> originals;
  Names tied;
  const Exporter exporter(model);
  for (const Parameter& parameter : find_parameters(model)) {
    const std::string& name = parameter.name;
    const Initializer& initializer = model.graph.initializers.at(name);
    const Provenance source = pytorch.of(name, initializer.metadata);
    const bool is_folded =
        source.kind == Provenance::Kind::kParameter ? source.name != name : exporter.is_generated(name);
    if (!parameter.may_train() || !is_folded ||
        (is_uniform(initializer.value) && !was_expanded(name, initializer.metadata)))
      continue;
    if (precedent && precedent->contains(name)) continue;
    const Shape& shape = initializer.value.shape();
    const int64_t axis = std::ranges::find(shape, batch) - shape.begin();
    if (axis + 1 >= std::ssize(shape) || !identical(repeat_first(initializer.value, axis, batch), initializer.value))
      continue;
    Tensor row = repeat_first(initializer.value, axis, 1);
    // The embedding of one token type is repeated for each position too.
    for (int64_t later = axis + 1; later + 1 < std::ssize(shape) && !is_uniform(row); ++later) {
      if (identical(repeat_first(row, later, shape[later]), row)) row = repeat_first(row, later, 1);
    }
    const auto kept = model.graph.initializers.find(source.name);
    const bool is_kept = kept != model.graph.initializers.end() &&
                         identical(kept->second.value, row.reshaped(squeezed(row.shape()))) &&
                         row.size() == shape.back();
    const std::string original = is_kept ? source.name : fresh.take(source.name.empty() ? name + "_row" : source.name);
    const std::string lengths = fresh.take(name + "_shape");
    if (!is_kept) originals[original] = {row, source.name.empty() ? Metadata() : to_metadata(source)};
    originals[lengths] = {int_list(shape)};
    nodes.push_back({.op_type = "Expand", .inputs = {original, lengths}, .outputs = {name}});
    tied.push_back(original);
  }
  replace_initializers(model.graph, nodes);
  model.graph.initializers.merge(originals);
  return tied;
}

}  // namespace gradloom::onnx
