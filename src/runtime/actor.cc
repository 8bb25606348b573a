#include "runtime/actor.h"

#include <algorithm>
#include <thread>

namespace gradloom {

bool Register::wait_until_free() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_closed_ || filled_ < depth_; });
  return !is_closed_;
}

bool Register::wait_until_ready() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_closed_ || filled_ > 0; });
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
  update([&] { ++filled_; });
}
void Register::release() {
  update([&] { --filled_; });
}
void Register::close() {
  update([&] { is_closed_ = true; });
}

void run_actors(const std::vector<Actor>& actors) {
  std::once_flag first;
  std::exception_ptr failure;
  const auto stop_all = [&] {
    std::call_once(first, [&] { failure = std::current_exception(); });
    for (const Actor& actor : actors) std::ranges::for_each(actor.outputs, &Register::close);
  };
  const auto act = [&](const Actor& actor) {
    try {
      for (int64_t firing = 0; firing < actor.firings; ++firing) {
        if (!std::ranges::all_of(actor.inputs, &Register::wait_until_ready)) return;
        if (!std::ranges::all_of(actor.outputs, &Register::wait_until_free)) return;
        actor.fire(firing);
        std::ranges::for_each(actor.outputs, &Register::publish);
        std::ranges::for_each(actor.inputs, &Register::release);
      }
    } catch (...) {
      stop_all();
    }
  };

  std::vector<std::jthread> threads;
  try {
    for (size_t i = 0; i + 1 < actors.size(); ++i) threads.emplace_back(act, std::cref(actors[i]));
  } catch (...) {
    stop_all();
  }
  act(actors.back());
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace gradloom
