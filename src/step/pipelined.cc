#include "step/pipelined.h"

#include <set>

#include "ranks/arrangement.h"
#include "ranks/rank.h"

namespace gradloom {

const std::vector<std::shared_ptr<Executable>>& Pipelined::prepare(int64_t parts, const Select& select) {
  std::vector<std::shared_ptr<Executable>> compiled;
  compiled.reserve(parts);
  for (int64_t part = 0; part < parts; ++part) compiled.push_back(program_.prepare(select(part), true));
  if (compiled == parts_) return parts_;
  parts_ = std::move(compiled);

  std::set<Link> ends;
  for (const auto& part : parts_) {
    for (const auto& [link, bytes] : part->phases().links) ends.insert(link);
  }
  links_.clear();
  for (const auto& [from, to] : ends) links_.push_back({from, to});
  std::vector<Pipeline::Stage> stages;
  for (const auto& times : parts_.back()->phases().times) {
    stages.push_back(workspace_.arrangement()->stage(static_cast<int>(stages.size()), parts, workspace_.in_flight));
    std::ranges::copy(times, stages.back().times.begin());
  }
  pipeline_.emplace(stages, links_, parts);
  saved_ = {.depth = stages[workspace_.position().stage()].saved};
  lay_out();
  return parts_;
}

void Pipelined::lay_out() {
  for (const auto& part : parts_) {
    saved_.offset = std::max(saved_.offset, part->compiled().plan.task.arena_bytes());
    saved_.bytes = std::max(saved_.bytes, part->compiled().plan.kept_bytes);
  }
  int64_t end = saved_.offset + saved_.bytes * saved_.depth;
  const int stage = workspace_.position().stage();
  link_slots_.clear();
  for (size_t link = 0; link < links_.size(); ++link) {
    Slots& slots = link_slots_.emplace_back(Slots{.offset = end, .depth = links_[link].depth()});
    if (links_[link].from != stage && links_[link].to != stage) continue;
    for (int64_t part = 0; part < std::ssize(parts_); ++part) slots.bytes = std::max(slots.bytes, bytes_on(link, part));
    end += slots.bytes * slots.depth;
  }
  workspace_.reserve_arena(end, parts_.back()->compiled());
}

std::byte* Pipelined::slot(const Slots& slots, int64_t part) const {
  return workspace_.arena() + slots.offset + part % slots.depth * slots.bytes;
}

int64_t Pipelined::bytes_on(size_t link, int64_t part) const {
  const auto& links = parts_[part]->phases().links;
  const auto found = links.find({links_[link].from, links_[link].to});
  return found != links.end() ? found->second : 0;
}

void Pipelined::run(const Select& select, const std::function<void()>& update) {
  Rank& rank = *workspace_.rank();
  Communicator& group = rank.kernel_group(kStageAxis);
  const int stage = rank.position().stage();
  const auto run_work = [&](Pipeline::Work work, int64_t part) {
    if (work == Pipeline::kUpdate) return update();
    for (size_t link = 0; link < links_.size(); ++link) {
      if (links_[link].from == stage) rank.outboxes[links_[link].to] = slot(link_slots_[link], part);
      if (links_[link].to == stage) rank.inboxes[links_[link].from] = slot(link_slots_[link], part);
    }
    parts_[part]->run(select(part), static_cast<Phase>(work), slot(saved_, part));
  };
  const auto compute = [&](Pipeline::Work work, int64_t part) {
    rank.world().set_computing(true);
    run_work(work, part);
    rank.world().set_computing(false);
  };
  const auto send = [&](int64_t part, size_t link) {
    group.send(links_[link].to, slot(link_slots_[link], part), bytes_on(link, part));
  };
  const auto receive = [&](int64_t part, size_t link) {
    group.receive(links_[link].from, slot(link_slots_[link], part), bytes_on(link, part));
  };
  pipeline_.value().run(stage,
                        {compute, send, receive, [&] { rank.abandon(); }});  // NOLINT(*-unchecked-optional-access)
}

}  // namespace gradloom
