#include "plan/plan.h"

#include "ops/constant.h"
#include "ops/control.h"
#include "ops/host.h"
#include "plan/order.h"
#include "plan/shared_kernels.h"

namespace gradloom {
namespace {

using Space = Address::Space;

// Until the arena is packed, an arena address's index names a buffer.
class Planner {
 public:
  Planner(const Graph& graph, const StateUpdates& updates, const Backend& backend, int phases)
      : graph_(graph),
        backend_(backend),
        views_(find_views(graph)),
        phases_(find_phases(graph, phases)),
        work_(order_work(graph, views_, updates, phases_)),
        phase_ends_(phases),
        last_read_(graph.values.size(), kNever),
        output_of_(graph.values.size(), kNever),
        replaces_(graph.outputs.size(), kNever),
        writers_(graph.outputs.size(), kNever),
        addresses_(graph.values.size()) {
    for (const StateUpdate& update : updates) replaces_[update.output] = graph.inputs[update.input];
    for (int step = 0; step < end(); ++step) {
      for (const ValueId operand : work_[step]->operands) last_read_[views_[operand].root] = step;
    }
    for (int output = 0; output < std::ssize(graph.outputs); ++output) {
      const ValueId value = graph.outputs[output];
      last_read_[views_[value].root] = end();
      if (is_whole(value)) output_of_[views_[value].root] = output;
    }
  }

  Plan run() {
    for (int i = 0; i < std::ssize(graph_.inputs); ++i) addresses_[graph_.inputs[i]] = {Space::kInput, i};
    for (const Node& node : graph_.nodes) {
      if (!node.is(op::kConstant)) continue;
      addresses_[node.results[0]] = {Space::kConstant, static_cast<int>(constants_.size())};
      constants_.push_back(backend_.within_reach(node.attributes[attr::kValue]));
    }
    for (int step = 0; step < end(); ++step) add_launch(step);
    add_output_copies();

    for (int step = 0; step < end(); ++step)
      std::fill(phase_ends_.begin() + phase_of(step), phase_ends_.end(), step + 1);
    phase_ends_.back() = std::ssize(launches_);

    const Packing packing = pack(buffers_in(Space::kArena));
    const Packing kept = pack(buffers_in(Space::kKept));
    const auto place = [&](Address& address) {
      if (address.space != Space::kArena) return;
      const Space space = space_of(buffers_[address.index]);
      address = {space, 0, (space == Space::kKept ? kept : packing).offsets[address.index] + address.offset};
    };
    for (Launch& launch : launches_) {
      std::ranges::for_each(launch.operands, place);
      std::ranges::for_each(launch.results, place);
      place(launch.scratch);
    }
    return {Task(std::move(launches_), std::move(constants_), packing.bytes),
            packing.lower_bound,
            std::move(kernels_),
            std::move(buffers_),
            std::move(writers_),
            std::move(phase_ends_),
            kept.bytes,
            waits_};
  }

 private:
  static constexpr int kNever = -1;

  int end() const { return static_cast<int>(work_.size()); }
  int64_t bytes(ValueId value) const { return graph_.type(value).bytes(); }
  bool is_whole(ValueId value) const { return bytes(value) == bytes(views_[value].root); }

  int phase_of(int step) const {
    return step < end() ? phases_[graph_.values[work_[step]->results[0]].producer]
                        : static_cast<int>(phase_ends_.size()) - 1;
  }
  Space space_of(const Allocation& buffer) const {
    return phase_of(buffer.first) == phase_of(buffer.last) ? Space::kArena : Space::kKept;
  }
  // The others are there too, with no bytes.
  std::vector<Allocation> buffers_in(Space space) const {
    std::vector<Allocation> buffers;
    buffers.reserve(buffers_.size());
    for (const Allocation& buffer : buffers_) {
      buffers.push_back({space_of(buffer) == space ? buffer.bytes : 0, buffer.first, buffer.last});
    }
    return buffers;
  }

  Address address_of(ValueId value) const {
    Address address = addresses_[views_[value].root];
    address.offset += views_[value].offset;
    return address;
  }

  Address new_buffer(int64_t size, int first, int last, std::optional<Type> type = {}, int result = 0) {
    buffers_.push_back({size, first, std::max(first, last), std::move(type), result});
    return {Space::kArena, static_cast<int>(buffers_.size()) - 1};
  }

  // Whether a result of this step may be written over `root`: nothing reads it later, and the kernel allows it.
  bool can_overwrite(int step, const PreparedKernel& kernel, int result, ValueId root) const {
    const Node& node = *work_[step];
    if (last_read_[root] > step || bytes(root) != bytes(node.results[result])) return false;
    for (int i = 0; i < std::ssize(node.operands); ++i) {
      if (views_[node.operands[i]].root != root) continue;
      const bool is_allowed = std::ranges::find(kernel.in_place, InPlace{result, i}) != kernel.in_place.end();
      if (!is_allowed || !is_whole(node.operands[i])) return false;
    }
    return true;
  }

  Address place_result(int step, const PreparedKernel& kernel, int result) {
    const Node& node = *work_[step];
    const ValueId value = node.results[result];
    if (const int output = output_of_[value]; output != kNever) {
      if (replaces_[output] == kNever || can_overwrite(step, kernel, result, replaces_[output])) {
        writers_[output] = step;
        return {Space::kOutput, output};
      }
    }
    for (const InPlace& pair : kernel.in_place) {
      const ValueId root = views_[node.operands[pair.operand]].root;
      const Address address = addresses_[root];
      if (pair.result != result || address.space != Space::kArena || !can_overwrite(step, kernel, result, root)) {
        continue;
      }
      buffers_[address.index].last = std::max(step, last_read_[value]);
      last_read_[root] = end();  // so that no other result takes it too
      return address;
    }
    return new_buffer(bytes(value), step, last_read_[value], kernels_.back().whole_type(result), result);
  }

  PreparedKernel prepare(const KernelSpec& spec) const {
    if (!spec.regions.empty() && !spec.is(op::kFused) && !spec.is_compound())
      return prepare_control_flow(spec, backend_);
    return HostOp::of(*spec.op) != nullptr ? prepare_host_op(spec, backend_) : backend_.prepare(spec);
  }

  void add_launch(int step) {
    const Node& node = *work_[step];
    KernelSpec spec = KernelSpec::of(graph_, node);
    const PreparedKernel kernel = prepare(spec);
    kernels_.push_back({std::move(spec), graph_.values[node.results[0]].producer, kernel.slow_path, kernel.launches});
    waits_ = waits_ || kernel.waits;
    Launch launch = {
        .kernel = kernel.kernel, .scratch = new_buffer(kernel.scratch_bytes, step, step), .source = node.origin.source};
    for (const ValueId operand : node.operands) launch.operands.push_back(address_of(operand));
    for (int i = 0; i < std::ssize(node.results); ++i) {
      launch.results.push_back(addresses_[node.results[i]] = place_result(step, kernel, i));
    }
    launches_.push_back(std::move(launch));
  }

  void add_copy(Address destination, Address source, int64_t size, bool replaces_state = false) {
    const Kernel copy = [&backend = backend_, size](const Buffers& buffers) {
      backend.copy(buffers.results[0], buffers.operands[0], size);
    };
    launches_.push_back({replaces_state ? backend_.prepare_state_copy(size) : copy,
                         {source},
                         {destination},
                         new_buffer(0, end(), end())});
  }

  // For the outputs that no kernel wrote where they belong. One that is the old value of some state is set aside
  // first, because another of these copies may replace that.
  void add_output_copies() {
    Flags is_replaced(graph_.values.size());
    for (const ValueId state : replaces_) {
      if (state != kNever) is_replaced[state] = true;
    }
    std::vector<std::pair<int, Address>> copies;
    for (int output = 0; output < std::ssize(graph_.outputs); ++output) {
      const ValueId value = graph_.outputs[output];
      const ValueId root = views_[value].root;
      Address source = address_of(value);
      if ((source.space == Space::kOutput && source.index == output) || root == replaces_[output]) continue;
      if (is_replaced[root]) {
        const Address aside = new_buffer(bytes(value), end(), end());
        add_copy(aside, source, bytes(value));
        source = aside;
      }
      copies.emplace_back(output, source);
    }
    for (const auto& [output, source] : copies) {
      writers_[output] = static_cast<int>(launches_.size());
      add_copy({Space::kOutput, output}, source, bytes(graph_.outputs[output]), replaces_[output] != kNever);
    }
  }

  const Graph& graph_;
  const Backend& backend_;
  std::vector<View> views_;
  std::vector<int> phases_;  // by node
  std::vector<const Node*> work_;
  Ints phase_ends_;
  bool waits_ = false;
  std::vector<int> last_read_;  // the step, for each root
  std::vector<int> output_of_;  // an output that is all of it, for each root
  ValueIds replaces_;           // the state that shares its memory, for each output
  std::vector<int> writers_;
  std::vector<Address> addresses_;  // for each root
  std::vector<Allocation> buffers_;
  std::vector<Tensor> constants_;
  std::vector<PlannedKernel> kernels_;
  std::vector<Launch> launches_;
};

}  // namespace

int64_t Plan::launches() const {
  int64_t count = task.size() - std::ssize(kernels);  // the copies
  for (const PlannedKernel& kernel : kernels) count += kernel.launches;
  return count;
}

Plan make_plan(const Graph& graph, const StateUpdates& updates, const Backend& backend, int phases) {
  return Planner(graph, updates, backend, phases).run();
}

}  // namespace gradloom
