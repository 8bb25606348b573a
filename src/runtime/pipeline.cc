#include "runtime/pipeline.h"

namespace gradloom {
namespace {

constexpr int kActorsOfStage = Pipeline::kTransfer;

int actor_of(int stage, Pipeline::Work work) { return stage * kActorsOfStage + work; }

}  // namespace

Pipeline::Pipeline(const std::vector<Stage>& stages, std::vector<Link> links, int64_t parts)
    : links_(std::move(links)) {
  std::vector<Timing> timings;
  for (int index = 0; index < std::ssize(stages); ++index) {
    const Stage& stage = stages[index];
    for (const int64_t firings : {parts, parts, stage.defers ? parts : 0, int64_t{1}}) {
      timings.push_back({index, stage.times[actors_.size() % kActorsOfStage]});
      actors_.push_back({.firings = firings});
    }
    const int forward = actor_of(index, kForward);
    const int last = actor_of(index, stage.defers ? kDeferred : kBackward);
    join(forward, actor_of(index, kBackward), stage.pending);
    if (stage.defers) join(actor_of(index, kBackward), last, stage.saved);
    join(forward, last, stage.saved);
    join(last, actor_of(index, kUpdate), parts, {.written = 1, .read = parts, .filled = 0});
    join(actor_of(index, kUpdate), forward, parts, {.written = parts, .read = 1, .filled = parts});
  }
  for (const Link& link : links_) {
    const auto own = static_cast<int>(actors_.size());
    const Work work = link.from < link.to ? kForward : kBackward;
    timings.push_back({own, link.time});
    actors_.push_back({.firings = parts});
    join(actor_of(link.from, work), own, link.depth());
    join(own, actor_of(link.to, work), link.depth());
    // The update may use the memory of the slots that are being sent from.
    join(own, actor_of(link.from, kUpdate), parts, {.written = 1, .read = parts, .filled = 0});
  }
  for (const auto& [actor, part, start, end] : simulate(actors_, timings)) {
    const int64_t link = actor - std::ssize(stages) * kActorsOfStage;
    timeline_.push_back(link < 0
                            ? Span{actor / kActorsOfStage, static_cast<Work>(actor % kActorsOfStage), part, start, end}
                            : Span{links_[link].from, kTransfer, part, start, end});
  }
}

void Pipeline::join(int writer, int reader, int64_t depth, Register::Rates rates) {
  Register* added = &registers_.emplace_back(depth, rates);
  actors_[writer].outputs.push_back(added);
  actors_[reader].inputs.push_back(added);
}

void Pipeline::run(int stage, const Actions& actions) {
  std::vector<Actor> own;
  for (const Work work : {kForward, kBackward, kDeferred, kUpdate}) {
    own.emplace_back(actors_[actor_of(stage, work)]).fire = std::bind_front(std::cref(actions.compute), work);
  }
  for (size_t link = 0; link < links_.size(); ++link) {
    const Actor& whole = actors_[actors_.size() - links_.size() + link];
    if (links_[link].from == stage) {
      own.push_back(
          {whole.inputs, {whole.outputs[1]}, whole.firings, [&, link](int64_t part) { actions.send(part, link); }});
    } else if (links_[link].to == stage) {
      own.push_back({{}, {whole.outputs[0]}, whole.firings, [&, link](int64_t part) { actions.receive(part, link); }});
    }
  }
  std::vector<int> order;
  for (const Span& span : timeline_) {
    if (span.stage == stage && span.work != kTransfer) order.push_back(span.work);
  }
  run_actors(own, order, actions.interrupt);
}

}  // namespace gradloom
