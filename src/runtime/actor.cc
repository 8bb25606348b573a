#include "runtime/actor.h"

#include <algorithm>
#include <map>
#include <set>
#include <thread>

namespace gradloom {
namespace {

void pass_slots_on(const Actor& actor) {
  std::ranges::for_each(actor.outputs, &Register::publish);
  std::ranges::for_each(actor.inputs, &Register::release);
}

// False if a register has been closed.
bool fire_when_able(const Actor& actor, int64_t firing) {
  if (!std::ranges::all_of(actor.inputs, &Register::wait_until_ready)) return false;
  if (!std::ranges::all_of(actor.outputs, &Register::wait_until_free)) return false;
  actor.fire(firing);
  pass_slots_on(actor);
  return true;
}

void fire_all(const Actor& actor) {
  for (int64_t firing = 0; firing < actor.firings && fire_when_able(actor, firing);) ++firing;
}

// Runs `own` on this thread, and each actor that is not `is_own` on another.
template <class IsOwn, class Own>
void run_together(const std::vector<Actor>& actors, const IsOwn& is_own, const Own& own,
                  const std::function<void()>& interrupt) {
  std::once_flag first;
  std::exception_ptr failure;
  const auto guarded = [&](const auto& work) {
    try {
      work();
    } catch (...) {
      std::call_once(first, [&] { failure = std::current_exception(); });
      for (const Actor& actor : actors) std::ranges::for_each(actor.outputs, &Register::close);
      if (interrupt) interrupt();
    }
  };
  std::vector<std::jthread> threads;
  guarded([&] {
    for (const Actor& actor : actors) {
      if (!is_own(&actor - actors.data())) threads.emplace_back([&] { guarded([&] { fire_all(actor); }); });
    }
    own();
  });
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

bool Register::wait_until_free() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_closed_ || is_free(); });
  return !is_closed_;
}

bool Register::wait_until_ready() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_closed_ || is_ready(); });
  return !is_closed_;
}

template <class Change>
void Register::update(const Change& change) {
  {
    const std::scoped_lock lock(mutex_);
    change();
  }
  changed_.notify_all();
}

void Register::publish() {
  update([&] { filled_ += rates_.written; });
}
void Register::release() {
  update([&] { filled_ -= rates_.read; });
}
void Register::close() {
  update([&] { is_closed_ = true; });
}

void run_actors(const std::vector<Actor>& actors) {
  const auto is_last = [&](int64_t actor) { return actor + 1 == std::ssize(actors); };
  run_together(actors, is_last, [&] { fire_all(actors.back()); }, nullptr);
}

void run_actors(const std::vector<Actor>& actors, std::span<const int> order, const std::function<void()>& interrupt) {
  const auto is_listed = [&](int64_t actor) { return std::ranges::find(order, actor) != order.end(); };
  const auto take_turns = [&] {
    std::vector<int64_t> fired(actors.size());
    for (const int actor : order) {
      if (!fire_when_able(actors[actor], fired[actor]++)) return;
    }
  };
  run_together(actors, is_listed, take_turns, interrupt);
}

std::vector<Firing> simulate(const std::vector<Actor>& actors, const std::vector<Timing>& timings) {
  std::vector<Firing> firings;
  std::vector<int64_t> fired(actors.size());
  std::set<int> busy_lanes;
  std::multimap<double, int> ends;  // of the firings that are under way
  for (double now = 0;;) {
    for (int i = 0; i < std::ssize(actors); ++i) {
      const bool is_able = fired[i] < actors[i].firings && std::ranges::all_of(actors[i].inputs, &Register::is_ready) &&
                           std::ranges::all_of(actors[i].outputs, &Register::is_free);
      if (!is_able || !busy_lanes.insert(timings[i].lane).second) continue;
      firings.push_back({i, fired[i]++, now, now + timings[i].time});
      ends.emplace(firings.back().end, i);
    }
    if (ends.empty()) break;
    for (now = ends.begin()->first; !ends.empty() && ends.begin()->first == now; ends.erase(ends.begin())) {
      pass_slots_on(actors[ends.begin()->second]);
      busy_lanes.erase(timings[ends.begin()->second].lane);
    }
  }
  for (size_t i = 0; i < actors.size(); ++i) {
    check(fired[i] == actors[i].firings, "actor {} would wait for ever after {} firings", i, fired[i]);
  }
  return firings;
}

}  // namespace gradloom
