#include "api/generation/decoder.h"

#include <bit>
#include <cmath>

#include "ir/rewrite.h"
#include "network/length_dependence.h"
#include "onnx/edit/default_inputs.h"
#include "ops/ops.h"
#include "passes/pack_sequences.h"

namespace gradloom {
namespace {

constexpr int64_t kLeastLength = 32;
constexpr int64_t kLeastCache = 128;

int64_t power_of_two(int64_t least) { return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(least)); }

// Of a cache: its last open axis, unless that is the heads' width.
int64_t position_axis(const onnx::Port& past) {
  const Shape shape = past.shape.value_or(Shape());
  if (shape.size() == 4 && shape[2] == kDynamic) return 2;
  int64_t axis = std::ssize(shape) - 1;
  while (axis >= 0 && shape[axis] != kDynamic) --axis;
  return axis;
}

// The batch's last array is the position whose logits are wanted. The head computes no others.
Values build_step(const Network& network, StepGraph& step) {
  const Forward forward = network.build(step, Forms::inference(), scalar(step.builder(), DType::kI64, 0));
  Values outputs = replay(step.builder(), forward.graph, forward.arguments);
  const auto ids = std::ranges::find(network.ports(), token_input(network.model().graph)->name, &onnx::Port::name);
  const int64_t length = step.batch()[ids - network.ports().begin()].dim(1);
  check(outputs[0].rank() == 3 && outputs[0].dim(1) == length, "{} gives {}; expected logits for each token",
        network.model().label(), outputs[0].type());
  outputs[0] = take_positions(outputs[0], 1, step.batch().back(), is_in_head);
  return outputs;
}

bool agree(const Tensor& a, const Tensor& b, double tolerance) {
  const std::vector<double> ours = to_doubles(a);
  double largest = 0;
  for (const double value : ours) largest = std::max(largest, std::abs(value));
  return std::ranges::equal(ours, to_doubles(b),
                            [&](double x, double y) { return std::abs(x - y) <= tolerance * largest; });
}

}  // namespace

Decoder::Decoder(onnx::Model model, int64_t start, int64_t limit, const RunOptions& options)
    : options_(options),
      limit_(limit),
      fields_(with_context(model.label(), [&] { return token_fields(model.graph); })),
      workspace_(options),
      plain_program_(workspace_, [this](StepGraph& step) { return build_step(plain_.value(), step); }),
      cached_program_(workspace_, [this](StepGraph& step) { return build_step(cached_.value(), step); }) {
  onnx::keep_whole_cache(model);
  onnx::GraphDef& graph = model.graph;
  fixed_length_ = fixed_token_count(graph);
  for (const onnx::Port& port : graph.inputs) {
    if (port.name.starts_with("past") && position_axis(port) >= 0) pasts_.push_back(port);
  }
  const auto logits = std::ranges::find(graph.outputs, "logits", &onnx::Port::name);
  std::vector<onnx::Port> outputs = {logits != graph.outputs.end() ? *logits : graph.outputs[0]};
  for (const onnx::Port& port : graph.outputs) {
    if (port.name.starts_with("present")) outputs.push_back(port);
  }
  if (outputs.size() != pasts_.size() + 1 || fixed_length_) pasts_.clear();
  graph.outputs = sublist(outputs, 0, std::ssize(pasts_) + 1);

  // Networks are told only which arrays they will get.
  Arrays arrays = token_arrays({0}, 1);
  const Circumstances whole = {.takes_arrays_whole = true};
  plain_.emplace(model, Objective(), std::nullopt, arrays, options, workspace_, whole);
  start = std::max<int64_t>(start, 2);
  is_exact_ = !fixed_length_ && start < limit &&
              depends_on_length(plain_->model(), {outputs[0].name}, fields_, false, start, limit);
  if (is_exact_)
    plain_->notify(
        "the model's results depend on the length of its input, so it is compiled anew for each token, which is slow");
  if (pasts_.empty() || is_exact_) return;
  for (const onnx::Port& port : std::vector(graph.inputs)) {
    if (port.name.starts_with("past") || port.name == "position_ids") arrays[port.name] = Tensor(DType::kF32, {0});
    if (port.name != "use_cache_branch" && !port.name.ends_with("logits_to_keep")) continue;
    const Type type = {port.dtype.value_or(DType::kBool), Shape(port.shape ? port.shape->size() : 1, 1)};
    graph.initializers[port.name] = {filled(type, 1)};
    std::erase_if(graph.inputs, [&](const onnx::Port& input) { return input.name == port.name; });
  }
  cached_.emplace(model, Objective(), std::nullopt, arrays, options, workspace_, whole);
  cache_ = Cache::kUntried;
}

// Padding goes at the end, where no token before it can see it.
Arrays Decoder::token_arrays(const Ints& ids, int64_t length) const {
  Arrays arrays;
  for (const auto& [name, field] : fields_) {
    Ints values = field == text::Field::kIds ? ids : Ints();
    values.resize(length, field == text::Field::kMask ? 1 : 0);
    arrays[name] = from_ints({DType::kI64, {1, length}}, values);
  }
  return arrays;
}

std::vector<Tensor> Decoder::run(const Network& network, Program& program, const Arrays& arrays, int64_t position) {
  workspace_.poll();
  std::vector<Tensor> inputs;
  for (const onnx::Port& port : network.ports()) {
    check(arrays.contains(port.name), "{} needs the input '{}', which text does not give", network.model().label(),
          port.name);
    inputs.push_back(converted(arrays.at(port.name), port.dtype.value_or(DType::kI64)));
  }
  inputs.push_back(from_ints({DType::kI64, {1}}, {position}));
  Batch batch;
  for (Tensor& input : inputs) {
    batch.types.push_back(type_of(input));
    batch.data.push_back(input.data());
  }
  return program.run(batch);
}

std::vector<Tensor> Decoder::run_all(const Ints& ids) {
  const int64_t count = std::ssize(ids);
  // With a cache this runs only once, so its length need not serve later tokens.
  const int64_t length =
      cache_ == Cache::kNone && !is_exact_ ? power_of_two(std::max(count, kLeastLength)) : std::max<int64_t>(count, 2);
  return run(plain_.value(), plain_program_, token_arrays(ids, fixed_length_.value_or(std::min(length, limit_))),
             count - 1);
}

std::vector<Tensor> Decoder::run_last(const Ints& ids) {
  const int64_t count = std::ssize(ids);
  Arrays arrays = token_arrays({ids.back()}, 1);
  Ints mask(capacity_ + 1);
  std::fill_n(cache_ == Cache::kAtEnd ? mask.end() - count : mask.begin(), count, 1);
  for (const auto& [name, field] : fields_) {
    if (field == text::Field::kMask) arrays[name] = from_ints({DType::kI64, {1, capacity_ + 1}}, mask);
  }
  arrays["position_ids"] = from_ints({DType::kI64, {1, 1}}, {count - 1});
  arrays.insert(past_.begin(), past_.end());
  return run(cached_.value(), cached_program_, arrays, 0);
}

// Makes those positions of the outputs the cache.
void Decoder::keep(const std::vector<Tensor>& outputs, Interval positions) {
  const int64_t count = positions.size();
  const int64_t capacity = std::min(power_of_two(std::max(count + 2, kLeastCache)), std::max(limit_, count + 1)) - 1;
  if (std::exchange(capacity_, capacity) != capacity) past_.clear();
  for (size_t i = 0; i < pasts_.size(); ++i) {
    const Tensor& present = outputs[i + 1];
    const int64_t axis = position_axis(pasts_[i]);
    Shape shape = present.shape();
    check(axis < std::ssize(shape) && shape[axis] >= positions.end, "an output is {}", type_of(present));
    const int64_t length = std::exchange(shape[axis], capacity);
    Tensor& past = past_[pasts_[i].name];
    if (past.data() == nullptr) past = zeros({present.dtype(), shape});
    const int64_t runs = element_count(shape, 0, axis);
    const int64_t bytes = past.bytes() / runs / capacity;
    for (int64_t run = 0; run < runs; ++run) {
      std::copy_n(present.data() + (run * length + positions.begin) * bytes, count * bytes,
                  past.data() + (run * capacity + (cache_ == Cache::kAtEnd ? capacity - count : 0)) * bytes);
    }
  }
}

void Decoder::try_cache(const Ints& ids, const std::vector<Tensor>& known) {
  const double tolerance = is_half(known[1].dtype()) || options_.precision != Precision::kFp32 ? 2e-2 : 1e-4;
  std::string obstacle =
      "it gives other logits where its mask hides a part of the cache, as one without position_ids does";
  for (const Cache way : {Cache::kAtEnd, Cache::kAtStart}) {
    cache_ = way;
    past_.clear();
    try {
      keep(known, {0, std::ssize(ids) - 1});
      if (agree(known[0], run_last(ids)[0], tolerance)) return keep(known, {0, std::ssize(ids)});
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      obstacle = error.what();
    }
  }
  cache_ = Cache::kNone;
  plain_.value().notify("the model's cache is not used, which is slower: " + obstacle);
}

std::vector<double> Decoder::next(const Ints& ids) {
  const int64_t count = std::ssize(ids);
  const bool is_cached = cache_ == Cache::kAtEnd || cache_ == Cache::kAtStart;
  const std::vector<Tensor> outputs = is_cached ? run_last(ids) : run_all(ids);
  if (is_cached)
    keep(outputs, cache_ == Cache::kAtEnd ? Interval{capacity_ + 1 - count, capacity_ + 1} : Interval{0, count});
  if (cache_ == Cache::kUntried && count > 1) try_cache(ids, outputs);
  return to_doubles(outputs[0]);
}

}  // namespace gradloom
