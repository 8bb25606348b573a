// Runs a chain of kernels on a band of rows at a time, so that what passes between them stays in the cache. A batch
// norm's scale and activation, the convolution after it and the next norm's statistics then go to memory once between
// them. The bands are the iterations of a scan, and a sum over the rows, such as a weight's gradient, is carried.
//
// Kernels are grouped as fuse.cc groups nodes: one joins the groups of its operands while nothing outside has read a
// result of theirs, so a group can run where its last kernel was.
#include <map>
#include <numeric>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/band_kernel.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

constexpr int kNoBand = -1;
// What every band reads again or adds to, such as weights, must in all be this many times smaller than the rows.
constexpr int64_t kLeastRowsRatio = 4;

struct Chain {
  std::vector<int> nodes;
  int64_t most_bands = 0;  // any number of bands must divide this
  int64_t wanted_bands = 0;
  bool is_open = true;
};

class Banding {
 public:
  Banding(const Graph& graph, int threads, int64_t cache_bytes)
      : graph_(graph),
        threads_(threads),
        cache_bytes_(cache_bytes),
        chain_of_(graph.values.size(), kNoBand),
        is_cut_(graph.values.size()) {
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      if (!graph.nodes[index].is(op::kReshape)) add_kernel(index);
    }
    for (Chain& chain : chains_) settle(chain);
  }

  Graph run() {
    if (std::ranges::all_of(chains_, [](const Chain& chain) { return chain.nodes.empty(); })) return graph_;
    values_.resize(graph_.values.size());
    assign(values_, graph_.inputs, builder_.inputs_like(graph_));
    escapes_.resize(graph_.values.size());
    for (const Node& node : graph_.nodes) {
      for (const ValueId operand : node.is(op::kReshape) ? ValueIds() : node.operands) {
        if (chain_of_[root(operand)] != chain_of_[node.results[0]]) escapes_[root(operand)] = true;
      }
    }
    for (const ValueId output : graph_.outputs) escapes_[root(output)] = true;
    for (const Node& node : graph_.nodes) {
      const Builder::Scope scope(builder_, node.origin);
      if (const int id = chain_of_[node.results[0]]; id != kNoBand) {
        if (&node == &graph_.nodes[chains_[id].nodes.back()]) add_scan(chains_[id]);
      } else if (!node.is(op::kReshape)) {
        assign(values_, node.results, builder_.copy(node, get(node.operands)));
      }
    }
    return remove_dead_nodes(builder_.finish(get(graph_.outputs)));
  }

 private:
  ValueId root(ValueId value) const {
    while (graph_.producer(value) != nullptr && graph_.producer(value)->is(op::kReshape)) {
      value = graph_.producer(value)->operands[0];
    }
    return value;
  }

  // A reshape is added where it is read, since its operand's chain may run later than it stood.
  Values get(const ValueIds& ids) {
    Values found;
    for (const ValueId id : ids) {
      const Node* producer = graph_.producer(id);
      const Builder::Scope scope(builder_, producer != nullptr ? producer->origin : Origin());
      found.push_back(reshape(values_[root(id)], graph_.type(id).shape));
    }
    return found;
  }

  // Whether the threads would all be busy for nearly as long.
  bool is_balanced(int64_t bands) const { return bands > 1 && 8 * bands >= 7 * round_up(bands, threads_); }

  // A chain of this kernel alone, if it repays being cut.
  std::optional<std::pair<Chain, Flags>> start_chain(int index) const {
    const Node& node = graph_.nodes[index];
    const Types slots = graph_.types(chain(node.operands, node.results));
    const auto bytes_of = [&](const Types& types) {
      return std::accumulate(types.begin(), types.end(), int64_t{0},
                             [](int64_t sum, const Type& type) { return sum + type.bytes(); });
    };
    const std::optional<int64_t> most = bytes_of(slots) > cache_bytes_ ? most_bands(graph_, node) : std::nullopt;
    if (!most || !is_balanced(*most)) return {};
    Flags is_cut = cut_slots(graph_, node, *most).value();
    const int64_t rows = bytes_of(flagged(slots, is_cut));
    const int64_t wanted = std::min(*most, round_up(ceil_div(rows, cache_bytes_), threads_));
    if ((bytes_of(slots) - rows) * wanted * kLeastRowsRatio > rows) return {};
    return std::pair(Chain{{index}, *most, wanted}, std::move(is_cut));
  }

  void add_kernel(int index) {
    const Node& node = graph_.nodes[index];
    auto started = start_chain(index);
    const auto can_join = [&](size_t operand, const Chain& other) {
      const Origin& origin = graph_.nodes[other.nodes[0]].origin;
      return started && started->second[operand] && is_cut_[root(node.operands[operand])] &&
             origin.role == node.origin.role && origin.placement == node.origin.placement;
    };
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const int id = chain_of_[root(node.operands[i])];
      if (id != kNoBand && !can_join(i, chains_[id])) chains_[id].is_open = false;
    }
    if (!started) return;
    int own = static_cast<int>(chains_.size());
    chains_.push_back(std::move(started->first));
    for (size_t i = 0; i < node.results.size(); ++i) {
      chain_of_[node.results[i]] = own;
      is_cut_[node.results[i]] = started->second[node.operands.size() + i];
    }
    for (const ValueId operand : node.operands) {
      const int other = chain_of_[root(operand)];
      if (other == kNoBand || other == own || !chains_[other].is_open) continue;
      if (is_balanced(std::gcd(chains_[own].most_bands, chains_[other].most_bands))) {
        own = join(own, other);
      } else {
        chains_[other].is_open = false;
      }
    }
  }

  // Returns the one that is left, which is the longer.
  int join(int kept, int emptied) {
    if (chains_[kept].nodes.size() < chains_[emptied].nodes.size()) std::swap(kept, emptied);
    Chain& chain = chains_[kept];
    chain.most_bands = std::gcd(chain.most_bands, chains_[emptied].most_bands);
    chain.wanted_bands = std::max(chain.wanted_bands, chains_[emptied].wanted_bands);
    for (const int index : std::exchange(chains_[emptied].nodes, {})) {
      chain.nodes.push_back(index);
      for (const ValueId result : graph_.nodes[index].results) chain_of_[result] = kept;
    }
    return kept;
  }

  // Chooses the number of bands, which is the nearest to that wanted that every kernel allows, or else empties it.
  void settle(Chain& chain) {
    std::ranges::sort(chain.nodes);
    const auto is_allowed = [&](int64_t bands) {
      return chain.most_bands % bands == 0 && is_balanced(bands) && std::ranges::all_of(chain.nodes, [&](int index) {
               const Node& node = graph_.nodes[index];
               return cut_slots(graph_, node, bands) == cut_slots(graph_, node, most_bands(graph_, node).value());
             });
    };
    const int64_t wanted = std::min(chain.wanted_bands, chain.most_bands);
    Ints counts = gradloom::chain(iota(wanted, 2 * wanted), iota(2, wanted));
    std::ranges::sort(counts.begin() + wanted, counts.end(), std::greater());
    const auto found = chain.nodes.size() > 1 && wanted > 1 ? std::ranges::find_if(counts, is_allowed) : counts.end();
    if (found != counts.end()) {
      chain.wanted_bands = *found;
      return;
    }
    for (const int index : std::exchange(chain.nodes, {})) {
      for (const ValueId result : graph_.nodes[index].results) chain_of_[result] = kNoBand;
    }
  }

  void add_scan(const Chain& chain) {
    BandLoop loop(builder_, chain.wanted_bands);
    std::map<ValueId, Value> bands;
    std::vector<std::pair<ValueId, BandLoop::Total>> totals;
    for (const int index : chain.nodes) {
      const Node& node = graph_.nodes[index];
      const Flags is_cut = cut_slots(graph_, node, chain.wanted_bands).value();
      const Builder::Scope scope(loop.body(), node.origin);
      Values operands;
      for (size_t i = 0; i < node.operands.size(); ++i) {
        const ValueId source = root(node.operands[i]);
        const Value part = bands.contains(source) ? bands[source] : loop.read(values_[source], is_cut[i]);
        operands.push_back(reshape(part, loop.shape_for(graph_.type(node.operands[i]).shape, is_cut[i])));
      }
      const Values parts = add_band(graph_, node, operands, chain.wanted_bands);
      for (size_t i = 0; i < parts.size(); ++i) {
        const ValueId result = node.results[i];
        if (is_cut[operands.size() + i]) bands[result] = parts[i];
        if (escapes_[result]) totals.emplace_back(result, loop.total(node, parts, i, bands.contains(result)));
      }
    }
    loop.finish();
    for (const auto& [result, total] : totals) values_[result] = total();
  }

  const Graph& graph_;
  int64_t threads_;
  int64_t cache_bytes_;
  std::deque<Chain> chains_;
  std::vector<int> chain_of_;  // by value
  Flags is_cut_;               // by value: each band makes its own rows, and does not add to a sum
  Flags escapes_;
  Builder builder_;
  Values values_;
};

}  // namespace

Graph run_in_bands(const Graph& graph, int threads, int64_t cache_bytes) {
  return Banding(graph, threads, cache_bytes).run();
}

}  // namespace gradloom
