#include "network/rebatching.h"

#include "ops/ops.h"
#include "passes/rebatch.h"
#include "passes/sample_sums.h"

namespace gradloom {
namespace {

// (the request's values..., key) -> outputs..., statistics...
struct Traced {
  Graph graph;
  Values arguments;
  Flags is_batched;
  onnx::Names statistics;
};

Traced trace(const onnx::Model& model, const onnx::ImportRequest& outer, const Rebatching& rebatching,
             Compiler& compiler) {
  Traced traced;
  Builder builder(outer.key.builder().origin());
  onnx::ImportRequest request = outer;
  for (auto& [name, value] : request.values) {
    Type type = value.type();
    traced.arguments.push_back(value);
    traced.is_batched.push_back(std::ranges::count(rebatching.inputs, name) > 0);
    if (traced.is_batched.back()) type.shape[0] = type.shape[0] / rebatching.samples * rebatching.imported;
    value = builder.input(type, name);
  }
  request.key = builder.input(outer.key.type());
  traced.is_batched.push_back(false);
  request.batch_scale = static_cast<double>(rebatching.samples) / static_cast<double>(rebatching.imported);
  request.specialize = [&](Value input) {
    check(input != request.key && !traced.is_batched[input.id()], "a shape depends on the contents of the batch");
    const Value argument = traced.arguments[input.id()];
    return converted(outer.specialize(argument.is(ScalarOp::kConvert) ? argument.operand(0) : argument), input.dtype());
  };
  onnx::Imported imported = onnx::import_model(builder, model, request);
  for (const auto& [name, value] : imported.statistics) {
    traced.statistics.push_back(name);
    imported.outputs.push_back(value);
  }
  traced.graph = builder.finish(imported.outputs);
  if (rebatching.losses && rebatching.imported == 1) {
    Flags is_loss(imported.outputs.size());
    for (size_t i = 0; i < request.outputs.size(); ++i) is_loss[i] = onnx::has(*rebatching.losses, request.outputs[i]);
    traced.graph = rescale_means(mark_last_sums(traced.graph, traced.is_batched, is_loss), 1, rebatching.whole);
  }
  traced.graph = compiler.prepare_forward(std::move(traced.graph));
  return traced;
}

Traced with_marks(Traced traced, const Rebatching& rebatching) {
  if (!rebatching.losses) return traced;
  const Graph marked = mark_sample_sums(traced.graph, rebatching.imported, traced.is_batched);
  traced.graph = rescale_means(marked, rebatching.imported, rebatching.whole);
  return traced;
}

// For each output, whether it has a part for each sample. The running statistics are of all the samples together.
Flags outputs_by_sample(const Traced& traced, int64_t samples) {
  const Graph& graph = traced.graph;
  const Flags varies = dependents_of(graph, traced.is_batched);
  Flags flags(graph.outputs.size());
  for (size_t i = 0; i + traced.statistics.size() < flags.size(); ++i) {
    const Shape& shape = graph.type(graph.outputs[i]).shape;
    flags[i] = varies[graph.outputs[i]] || (!shape.empty() && shape[0] == samples);
  }
  return flags;
}

// An exporter may have dropped a batch axis of length 1, and a loss that the model computes has none.
Value joined(Value runs, int64_t samples_in_run, bool has_rows) {
  if (runs.rank() < 2 || (!has_rows && runs.dim(1) != samples_in_run)) return runs;
  return reshape(runs, chain(Shape{runs.dim(0) * runs.dim(1)}, sublist(runs.shape(), 2)));
}

}  // namespace

onnx::Imported import_rebatched(Builder& builder, const onnx::Model& model, const onnx::ImportRequest& request,
                                const Rebatching& rebatching, Compiler& compiler) {
  const Traced traced = trace(model, request, rebatching, compiler);
  Flags by_sample = outputs_by_sample(traced, rebatching.imported);
  std::optional<Graph> one_sample;
  try {
    if (rebatching.imported > 1) {
      const Traced marked = with_marks(traced, rebatching);
      const Flags outputs = outputs_by_sample(marked, rebatching.imported);
      one_sample = for_one_sample(marked.graph, rebatching.imported, traced.is_batched, outputs);
      by_sample = outputs;
    }
  } catch (const Error& error) {
    if (!rebatching.on_repeating || rebatching.samples % rebatching.imported != 0) throw;
    rebatching.on_repeating(error.what());
  }
  const int64_t samples_in_run = one_sample ? 1 : rebatching.imported;
  const int64_t runs = rebatching.samples / samples_in_run;

  std::vector<Mapped> arguments;
  for (size_t i = 0; i < traced.arguments.size(); ++i) {
    const Value x = traced.arguments[i];
    arguments.push_back(traced.is_batched[i]
                            ? Mapped{reshape(x, chain(Shape{runs, x.dim(0) / runs}, sublist(x.shape(), 1))), true}
                            : Mapped{x});
  }
  // One sample's graph finds its own random numbers by its index. Whole batches each get a key.
  const Value first_samples =
      rebatching.first_sample + positions(builder, {runs}) * static_cast<double>(samples_in_run);
  arguments.push_back(one_sample ? Mapped{derive_key(request.key, scalar(builder, DType::kI64, 0))}
                                 : Mapped{derive_key(request.key, first_samples), true});
  if (one_sample) arguments.push_back({first_samples, true});
  const std::vector<Mapped> results = replay_mapped(builder, one_sample ? *one_sample : traced.graph, arguments, runs);

  onnx::Imported imported;
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [value, has_axis] = results[i];
    if (i >= request.outputs.size()) {
      imported.statistics[traced.statistics[i - request.outputs.size()]] = value;
    } else if (has_axis || by_sample[i]) {
      imported.outputs.push_back(joined(results[i].spread(runs), samples_in_run, one_sample.has_value()));
    } else {
      imported.outputs.push_back(value);
    }
  }
  return imported;
}

}  // namespace gradloom
