#include "network/packed_import.h"

#include "ir/rewrite.h"
#include "network/rebatching.h"
#include "ops/ops.h"
#include "passes/pack_sequences.h"
#include "passes/passes.h"
#include "passes/rebatch.h"

namespace gradloom {
namespace {

struct OneSequence {
  Graph graph;
  Values arguments;  // for its inputs: the tokens, the weights, and the key
};

// With no padding, so that its mask is a constant.
OneSequence import_one(const onnx::Model& model, const onnx::ImportRequest& outer, const Texts& texts, int64_t length,
                       Compiler& compiler) {
  Builder builder(outer.key.builder().origin());
  OneSequence one;
  const auto add_input = [&](Value argument, const Type& type, const std::string& name) {
    one.arguments.push_back(argument);
    return builder.input(type, name);
  };
  onnx::ImportRequest request = outer;
  const onnx::Port& ids = *token_input(model.graph);
  const Value given = outer.values.at(ids.name);
  const Value tokens = add_input(given, {given.dtype(), {1, length}}, ids.name);
  Rebatching rebatching = {.imported = ids.shape ? (*ids.shape)[0] : 1, .samples = 1};
  for (auto& [name, value] : request.values) {
    if (!texts.fields.contains(name)) {
      value = add_input(value, value.type(), name);
      continue;
    }
    const double fill = texts.fields.at(name) == text::Field::kMask ? 1 : 0;
    value = name == ids.name ? tokens : full(builder, {value.dtype(), {1, length}}, fill);
    rebatching.inputs.push_back(name);
  }
  request.key = add_input(outer.key, outer.key.type(), "");
  request.specialize = [](Value /*input*/) -> Tensor { throw CannotPack("a shape depends on a token or a weight"); };
  rebatching.first_sample = scalar(builder, DType::kI64, 0);

  const onnx::Imported imported = rebatching.imported > 1
                                      ? import_rebatched(builder, model, request, rebatching, compiler)
                                      : onnx::import_model(builder, model, request);
  if (!imported.statistics.empty()) throw CannotPack("it keeps statistics of its batches");
  // Conversions from and to 16 bits would hide the attention.
  one.graph = compiler.prepare_forward(run_pass(find_pass("widen"), builder.finish(imported.outputs)));
  if (live_values(one.graph)[one.graph.inputs.back()]) throw CannotPack("it draws random numbers, as dropout does");
  return one;
}

}  // namespace

Values import_packed(const onnx::Model& model, const onnx::ImportRequest& request, const Texts& texts,
                     const PackedRows& packing, Compiler& compiler) {
  const auto [one, arguments] = import_one(model, request, texts, packing.longest, compiler);
  const int64_t rows = packing.positions.dim(0);
  const int64_t wanted = packing.wanted.dim(1);
  const Graph graph = pack_sequences(one, packing.positions.dim(1), wanted);

  const auto by_row = [&](Value x) { return rows > 1 ? Mapped{x, true} : Mapped{squeeze(x, {0})}; };
  std::vector<Mapped> inputs = {by_row(unsqueeze(arguments[0], {1}))};
  for (const Value argument : sublist(arguments, 1)) inputs.push_back({argument});
  inputs.insert(inputs.end(), {by_row(packing.positions), by_row(packing.wanted)});
  Values outputs;
  for (const Mapped& output : replay_mapped(request.key.builder(), graph, inputs, rows)) {
    const Value scores = output.spread(rows);
    if (scores.size() != rows * wanted * scores.dim(-1) || scores.dim(-2) != wanted) {
      throw CannotPack("its output does not have the vocabulary on its last axis");
    }
    outputs.push_back(reshape(scores, {rows, wanted, scores.dim(-1)}));
  }
  return outputs;
}

LossTerms measure_in_chunks(const Loss& loss, Value logits, Value target, const LossContext& context) {
  constexpr int64_t kChunkTokens = 128;
  const int64_t tokens = target.dim(1);
  const int64_t chunks = ceil_div(tokens, kChunkTokens);
  LossTerms sum;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const Interval own = Interval::share(tokens, chunk, chunks);
    const Value indices = constant(logits.builder(), from_ints({DType::kI64, {own.size()}}, iota(own.begin, own.end)));
    const Value part = take_positions(logits, 1, indices, is_in_head);
    const LossTerms terms = add_loss(loss, part, slice(target, 1, own.begin, own.end), context);
    for (const auto term : {&LossTerms::total, &LossTerms::count, &LossTerms::correct, &LossTerms::predictions,
                            &LossTerms::among_top, &LossTerms::surprise}) {
      sum.*term = sum.*term ? sum.*term + terms.*term : terms.*term;
    }
    sum.classes = terms.classes;
  }
  return sum;
}

}  // namespace gradloom
