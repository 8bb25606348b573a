#include "train/shared_state.h"

#include "ranks/shares.h"

namespace gradloom {
namespace {

// Calls `visit(key, value)` on every rank for each entry of the first's map. The others' value is a default one.
template <class Map, class Visit>
void for_each_of_first(const Map& map, Rank& rank, const Visit& visit) {
  Ints count = {std::ssize(map)};
  rank.broadcast(count);
  auto entry = map.begin();
  for (int64_t i = 0; i < count[0]; ++i) {
    auto [key, value] = rank.is_first() ? std::pair<std::string, typename Map::mapped_type>(*entry++)
                                        : std::pair<std::string, typename Map::mapped_type>();
    rank.broadcast(key);
    visit(key, value);
  }
}

const Tensor& stored(const Network& network, const Weight& weight) {
  return network.model().graph.initializers.at(weight.name).value;
}

}  // namespace

void check_agreement(const Identity& own, Rank& rank) {
  Identity first;
  for_each_of_first(own, rank, [&](const std::string& key, std::string& value) {
    rank.broadcast(value);
    first[key] = value;
  });
  const std::string differences = list_differences(first, own, "", "{} is {} on rank 0, and {} here");
  check(differences.empty(), "rank {} does not have rank 0's model, data and options:\n  {}\nGive every rank the same",
        rank.world().member(), differences);
}

void unshare_weights(const Network& network, Workspace& workspace, const Rank& rank) {
  for (const Weight& weight : network.weights()) {
    if (rank.is_first_in_process() || !can_change(weight)) continue;
    Tensor& own = workspace.change(weight.key());
    if (own.data() == stored(network, weight).data()) own = own.clone();
  }
}

void release_weights(const Network& network, Workspace& workspace, Rank& rank) {
  std::vector<Tensor> unread;
  for (const Weight& weight : network.weights()) {
    if (weight.is_state() && workspace.holding(weight.key()) != Holding()) unread.push_back(stored(network, weight));
  }
  rank.meet();
  if (rank.is_first_in_process()) std::ranges::for_each(unread, release_memory);
}

void collect_weights(const Network& network, Workspace& workspace, Rank& rank) {
  if (rank.is_alone()) return;
  State shares = std::exchange(workspace.state(), {});
  State& state = workspace.state();
  for (const Weight& weight : network.weights()) {
    if (weight.is_state()) state.insert(shares.extract(weight.result_key(shares)));
  }
  shares.clear();
  workspace.release_arena();
  for (const Weight& weight : network.weights()) {
    const StateKey key = weight.result_key(state);
    if (!weight.is_state() || workspace.holding(key) == Holding()) continue;
    const Tensor whole =
        join_shares(std::exchange(state[key], {}), workspace.whole_type(key), workspace.holding(key), rank);
    if (!rank.is_first_in_process()) continue;
    Tensor own = stored(network, weight);
    if (!can_change(weight)) std::copy_n(whole.data(), whole.bytes(), own.data());
    if (can_change(weight)) state[key] = whole;
  }
}

void collect(Checkpoint& checkpoint, const Workspace& workspace, Rank& rank) {
  for (auto& [key, tensor] : checkpoint.state) {
    tensor = join_shares(tensor, workspace.whole_type(key), workspace.holding(key), rank);
    if (!rank.is_first()) tensor = {};
  }
}

void restore_shares(const State& saved, Workspace& workspace, Rank& rank) {
  Arrays by_name;
  for (const auto& [key, tensor] : saved) by_name[key.name()] = tensor;
  for_each_of_first(by_name, rank, [&](const std::string& name, Tensor& whole) {
    const StateKey key = StateKey::named(name);
    Ints type = chain(Ints{static_cast<int64_t>(whole.dtype())}, whole.shape());
    rank.broadcast(type);
    if (!rank.is_first()) whole = {static_cast<DType>(type[0]), sublist(type, 1)};
    rank.world().broadcast(0, whole.data(), type_of(whole).bytes());
    workspace.add_state(key, type_of(whole));
    check(type_of(whole) == workspace.whole_type(key), "its '{}' is {}, expected {}", name, type_of(whole),
          workspace.whole_type(key));
    const Holding holding = workspace.holding(key);
    const Tensor share = holding == Holding() ? whole : share_of(whole, holding, rank.position());
    std::copy_n(share.data(), share.bytes(), workspace.change(key).data());
  });
}

}  // namespace gradloom
