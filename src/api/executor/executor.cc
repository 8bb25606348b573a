#include "api/executor/two_passes.h"
#include "base/exclusive.h"
#include "base/suggest.h"
#include "files/model_access.h"
#include "gradloom/request.h"

namespace gradloom {

struct MemoryPool::State {
  std::atomic<bool> is_busy = false;
  std::atomic<int64_t> bytes = 0;
  std::shared_ptr<void> memory;
  const void* user = nullptr;  // the passes whose values it holds

  int64_t allocated = 0;

  // It grows only when a forward pass starts, since until then it may hold what a backward pass needs.
  void take(const void* passes) {
    if (!memory || allocated < bytes) memory = allocate(bytes);
    allocated = bytes;
    user = passes;
  }
};

MemoryPool::MemoryPool() : state_(std::make_shared<State>()) {}
std::int64_t MemoryPool::bytes() const { return state_->bytes; }

class Executor::State {
 public:
  State(std::shared_ptr<const onnx::Model> restored, const Binding& binding, ExecutorOptions given, Tensor step)
      : model(std::move(restored)),
        options(std::move(given)),
        bound(bind_arguments(*model, binding, options.outputs)),
        arguments(bound.inputs),
        outputs(binding.outputs),
        step(std::move(step)),
        pool_(*options.pool.state_) {
    arguments.insert(bound.weights.begin(), bound.weights.end());
    for (const auto& [name, buffer] : outputs) {
      require(onnx::has(options.outputs, name), "there is a buffer for '{}', which is no output", name);
      given_outputs_.insert(name);
    }
    passes(first_mode());
  }

  TwoPasses& passes(Mode mode) {
    std::unique_ptr<TwoPasses>& compiled = passes_[mode];
    if (!compiled || !compiled->is_current()) {
      forget(compiled);
      compiled = std::make_unique<TwoPasses>(TwoPasses::Request{*model, bound, options, watched_, mode, step});
    }
    for (size_t i = 0; i < options.outputs.size(); ++i) {
      const std::string& name = options.outputs[i];
      const Type& type = compiled->types()[i];
      if (!given_outputs_.contains(name) && (!outputs.contains(name) || type_of(outputs[name]) != type))
        outputs[name] = zeros(type);
      check_buffer("the output", name, outputs[name], type);
    }
    pool_.bytes = std::max<int64_t>(pool_.bytes, compiled->pool_bytes());
    return *compiled;
  }

  // Goes on with the pass that is under way, if it can and `restarts` is not set.
  int64_t forward(Mode mode, bool restarts, int64_t most_kernels) {
    if (restarts || current_ != passes_[mode].get() || !holds_pool() || done_ == current_->forward_size()) start(mode);
    const int64_t end = done_ + std::min(most_kernels, current_->forward_size() - done_);
    // A failure, the monitor's too, abandons the pass.
    TwoPasses& running = *std::exchange(current_, nullptr);
    if (watched_.empty() && done_ < end) running.forward(results_, pool_.memory.get(), std::exchange(done_, end), end);
    for (; done_ < end; ++done_) {
      running.forward(results_, pool_.memory.get(), done_, done_ + 1);
      for (size_t i = options.outputs.size(); i < results_.size(); ++i) {
        if (running.completer(i) == done_) monitor_(watched_[i - options.outputs.size()], results_[i]);
      }
    }
    current_ = &running;
    return running.forward_size() - done_;
  }

  void backward(const Arrays& given) {
    require(!bound.requests.empty(), "no gradient is requested, so there is no backward pass");
    require(current_ != nullptr && current_ == passes_[Mode::kTraining].get(),
            "backward needs a forward pass for training first");
    require(done_ == current_->forward_size(), "backward was called with {} kernels of the forward pass left",
            current_->forward_size() - done_);
    require(holds_pool(), "another executor has used the pool since this one's forward pass; run that again");
    for (const auto& [name, head] : given) {
      require(outputs.contains(name), "there is a gradient for '{}', which is no output{}", name,
              suggest(name, options.outputs));
      check_buffer("the gradient of", name, head, type_of(outputs[name]));
    }
    const bool is_loss = outputs.size() == 1 && results_[0].size() == 1;
    require(!given.empty() || is_loss, "backward needs the gradient of an output, one of {}", join(options.outputs));
    std::vector<Tensor> heads;
    for (const std::string& name : options.outputs) {
      heads.push_back(given.contains(name) ? given.at(name) : filled(type_of(outputs[name]), given.empty() ? 1 : 0));
    }
    current_->backward(heads, pool_.memory.get());
  }

  void watch(const std::vector<std::string>& patterns, Monitor monitor) {
    require(patterns.empty() || monitor, "the monitor is empty");
    const onnx::Model edited = with_ports(*model, bound.inputs, {});
    const std::set<std::string> needed = onnx::needed_names(edited.graph, options.outputs);
    std::set<std::string> matched;
    for (const std::string& pattern : patterns) {
      onnx::Names names(needed.begin(), needed.end());
      std::erase_if(names, [&](const std::string& name) { return name.empty() || !glob_matches(pattern, name); });
      require(!names.empty(), "the pattern '{}' matches no tensor that the outputs need", pattern);
      matched.insert(names.begin(), names.end());
    }
    const onnx::Names names(matched.begin(), matched.end());
    const Mode mode = first_mode();
    auto checked = std::make_unique<TwoPasses>(TwoPasses::Request{*model, bound, options, names, mode, step});
    watched_ = names;
    monitor_ = std::move(monitor);
    for (auto& [other, compiled] : passes_) forget(compiled);
    passes_[mode] = std::move(checked);
  }

  static Exclusive<State> use(const Executor& executor) {
    require(executor.state_ != nullptr, "the executor has been moved from");
    return {*executor.state_, executor.state_->pool_.is_busy, "executor's pool"};
  }

  const std::shared_ptr<const onnx::Model> model;
  const ExecutorOptions options;
  const Arguments bound;
  Arrays arguments;
  Arrays outputs;
  Tensor step;

 private:
  // The one that is compiled at once, so that what can be refused is refused early.
  Mode first_mode() const { return bound.requests.empty() ? Mode::kInference : Mode::kTraining; }
  bool holds_pool() const { return current_ != nullptr && pool_.user == current_; }

  void forget(std::unique_ptr<TwoPasses>& compiled) {
    if (current_ == compiled.get()) current_ = nullptr;
    compiled.reset();
  }

  void start(Mode mode) {
    TwoPasses& next = passes(mode);
    pool_.take(&next);
    current_ = &next;
    done_ = 0;
    if (mode == Mode::kTraining) ++*step.data<int64_t>();
    const Types& types = current_->types();
    results_.resize(types.size());
    for (size_t i = 0; i < types.size(); ++i) {
      if (i < options.outputs.size()) results_[i] = outputs[options.outputs[i]];
      if (i >= options.outputs.size() && type_of(results_[i]) != types[i]) results_[i] = uninitialized(types[i]);
    }
  }

  MemoryPool::State& pool_;
  std::set<std::string> given_outputs_;
  onnx::Names watched_;
  Monitor monitor_;
  std::map<Mode, std::unique_ptr<TwoPasses>> passes_;
  TwoPasses* current_ = nullptr;  // whose forward pass was the last to start
  int64_t done_ = 0;              // of its kernels
  std::vector<Tensor> results_;
};

Executor::Executor(Model model, const Binding& binding, ExecutorOptions options) {
  const onnx::Model& file = ModelAccess::of(model);
  if (options.outputs.empty()) options.outputs = onnx::names_of(file.graph.outputs);
  require(!options.run.memory_budget && !options.run.loss_scale,
          "an executor takes no memory budget and no loss scale; scale the head gradients instead");
  for (const auto& [pattern, device] : options.devices) {
    const auto is_matched = [&](const onnx::NodeDef& node) { return glob_matches(pattern, node.label()); };
    require(std::ranges::any_of(file.graph.nodes, is_matched), "the pattern '{}' matches no node", pattern);
  }
  const Exclusive pool(options.pool, options.pool.state_->is_busy, "executor's pool");
  onnx::Inquiry inquiry(file);
  const auto restored = std::make_shared<const onnx::Model>(
      onnx::restore_parameters(file, {.dropout = options.dropout.value_or(LayerMode::kTraining)}, inquiry));
  if (!inquiry.questions().empty()) throw OpenQuestions(inquiry.questions());
  // It counts up before each pass, so the first draws what training's first step does.
  state_ = std::make_unique<State>(restored, binding, options, filled({DType::kI64, {}}, -1));
}

Executor::Executor(std::unique_ptr<State> state) : state_(std::move(state)) {}
Executor::Executor(Executor&& other) noexcept = default;
Executor& Executor::operator=(Executor&& other) noexcept = default;
Executor::~Executor() = default;

Executor Executor::rebind(const Binding& binding) const {
  const auto own = State::use(*this);
  Binding merged = binding;
  for (const Arrays* part : {&std::as_const(own->arguments), &own->bound.statistics})
    merged.arguments.insert(part->begin(), part->end());
  for (const auto& [name, buffer] : own->arguments) {
    const auto request = own->bound.requests.find(name);
    const bool had_gradient = request != own->bound.requests.end();
    if (!had_gradient && !own->bound.weights.contains(name)) continue;
    const bool has_gradient =
        merged.requests.emplace(name, had_gradient ? request->second : GradientRequest::kNone).first->second !=
        GradientRequest::kNone;
    if (had_gradient && has_gradient && !binding.arguments.contains(name))
      merged.gradients.emplace(name, own->bound.gradients.at(name));
  }
  return Executor(std::make_unique<State>(own->model, merged, own->options, own->step));
}

const Arrays& Executor::forward(Mode mode) {
  State::use(*this)->forward(mode, true, INT64_MAX);
  return outputs();
}

std::int64_t Executor::partial_forward(Mode mode) { return State::use(*this)->forward(mode, false, 1); }

const Arrays& Executor::backward(const Arrays& head_gradients) {
  State::use(*this)->backward(head_gradients);
  return gradients();
}

void Executor::set_monitor(const std::vector<std::string>& patterns, Monitor monitor) {
  State::use(*this)->watch(patterns, std::move(monitor));
}
std::string Executor::plan(Mode mode) { return State::use(*this)->passes(mode).describe(); }

const Arrays& Executor::arguments() const { return State::use(*this)->arguments; }
const Arrays& Executor::auxiliary() const { return State::use(*this)->bound.statistics; }
const Arrays& Executor::gradients() const { return State::use(*this)->bound.gradients; }
const Arrays& Executor::outputs() const { return State::use(*this)->outputs; }

Model Executor::model() const {
  const auto own = State::use(*this);
  onnx::Model current = *own->model;
  for (auto& [name, initializer] : current.graph.initializers) {
    for (const Arrays* part : {&std::as_const(own->arguments), &own->bound.statistics}) {
      if (part->contains(name)) initializer.value = part->at(name);
    }
  }
  return ModelAccess::make(std::move(current)).clone();
}

ExecutorOptions Request::executor_options() const {
  ExecutorOptions own = {.run = options.run};
  if (has("batch-norm")) own.batch_norm = options.tuning.batch_norm;
  if (has("dropout")) own.dropout = options.tuning.dropout;
  return own;
}

}  // namespace gradloom
