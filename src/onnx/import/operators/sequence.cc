// Sequences and optionals. Their lengths are known while importing, so they never reach the graph.
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// The position in `input`, counted from the front. It is at most `last`, which is also the default.
int64_t position(const Context& n, size_t input, int64_t last) {
  const int64_t length = std::ssize(n.sequence(0));
  const int64_t given = n.has(input) ? n.input_int(input) : last;
  check(given >= -length && given <= last, "the position {} is out of range for {} elements", given, length);
  return given < 0 ? given + length : given;
}

Results sequence_at(Context& n) {
  check(n.has(1), "it needs a position");
  return n.sequence(0)[position(n, 1, std::ssize(n.sequence(0)) - 1)];
}

Results sequence_insert(Context& n) {
  Values elements = n.sequence(0);
  elements.insert(elements.begin() + position(n, 2, std::ssize(elements)), n[1]);
  return {Item::sequence(elements)};
}

Results sequence_erase(Context& n) {
  Values elements = n.sequence(0);
  elements.erase(elements.begin() + position(n, 1, std::ssize(elements) - 1));
  return {Item::sequence(elements)};
}

Results sequence_length(Context& n) {
  return scalar(n.builder(), DType::kI64, static_cast<double>(n.sequence(0).size()));
}

Results sequence_map(Context& n) {
  const GraphDef& body = n.graph("body");
  const size_t length = n.sequence(0).size();
  Items outputs(body.outputs.size(), Item::sequence({}));
  for (size_t i = 0; i < length; ++i) {
    Items inputs;
    for (const Item& input : n.items()) {
      const bool is_mapped = input.kind == Item::Kind::kSequence;
      check(!is_mapped || input.values.size() == length, "its sequences have {} and {} elements", length,
            input.values.size());
      inputs.push_back(is_mapped ? input.values[i] : input);
    }
    const Value iteration = scalar(n.builder(), DType::kI64, static_cast<double>(i));
    const Items results = n.import_subgraph(body, n.frame(), inputs, iteration);
    for (size_t k = 0; k < outputs.size(); ++k) outputs[k].values.push_back(results[k].tensor());
  }
  return outputs;
}

// Neither an empty sequence nor an empty optional has a type here.
Results sequence_empty(Context& n) {
  n.disregard({"dtype"});
  return {Item::sequence({})};
}

Results make_optional(Context& n) {
  n.disregard({"type"});
  return {n.item(0)};
}

Results optional_get_element(Context& n) {
  check(n.has(0), "its optional is empty");
  return {n.item(0)};
}

}  // namespace

Operators sequence_operators() {
  return {
      {"Optional", make_optional},
      {"OptionalGetElement", optional_get_element},
      {"OptionalHasElement", [](Context& n) -> Results { return scalar(n.builder(), DType::kBool, n.has(0) ? 1 : 0); }},
      {"SequenceAt", sequence_at, {1}},
      {"SequenceConstruct", [](Context& n) -> Results { return {Item::sequence(n.inputs())}; }},
      {"SequenceEmpty", sequence_empty},
      {"SequenceErase", sequence_erase, {1}},
      {"SequenceInsert", sequence_insert, {2}},
      {"SequenceLength", sequence_length},
      {"SequenceMap", sequence_map},
  };
}

}  // namespace gradloom::onnx
