#include "comm/threads.h"

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/shape.h"

namespace gradloom {
namespace {

using Lock = std::unique_lock<std::mutex>;
enum class Awaited : std::uint8_t { kMeeting, kMessage };

// What all the groups of one job share. One lock serves, since no data is moved under it.
class Job {
 public:
  Job(int ranks, double timeout_seconds) : timeout_(timeout_seconds), ranks_(ranks) {}

  Lock lock() { return Lock(mutex_); }
  void wake() { changed_.notify_all(); }

  template <class Condition>
  void wait(Lock& lock, int64_t rank, Awaited awaited, const Condition& holds) {
    Threads& own = ranks_[rank];
    int& count = awaited == Awaited::kMessage && own.computing != std::this_thread::get_id() ? own.aside : own.waiting;
    ++count;
    const bool is_in_time = changed_.wait_for(lock, timeout_, [&] { return failure_ || holds(); });
    if (!is_in_time) {
      Ints absent = iota(0, std::ssize(ranks_));
      std::erase_if(absent, [&](int64_t other) { return ranks_[other].is_waiting(); });
      failure_ = std::make_exception_ptr(Error(describe_stall(absent, timeout_.count())));
      wake();
    }
    --count;
    if (failure_) throw Cancelled("another rank has failed");
  }

  // For when the others are copying from the caller's memory: they will not stall, and must not be left.
  template <class Condition>
  void wait_out(Lock& lock, const Condition& holds) {
    changed_.wait(lock, holds);
  }

  void set_computing(int64_t rank, std::thread::id thread) {
    const Lock held = lock();
    ranks_[rank].computing = thread;
  }

  void fail_with(std::exception_ptr failure) {
    const Lock held = lock();
    if (!failure_) failure_ = std::move(failure);
    wake();
  }
  const std::exception_ptr& failure() const { return failure_; }

 private:
  struct Threads {
    int waiting = 0;
    int aside = 0;  // waiting for a message, while another may be computing
    std::thread::id computing;

    bool is_waiting() const { return waiting > 0 || (aside > 0 && computing == std::thread::id()); }
  };

  std::chrono::duration<double> timeout_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Threads> ranks_;
  std::exception_ptr failure_;
};

struct Message {
  const void* data;
  int64_t bytes;
  enum : std::uint8_t { kOffered, kTaken, kCopied } state = kOffered;
};

struct Group {
  explicit Group(Ints members) : ranks(std::move(members)), offers(ranks.size()), children(ranks.size()) {}

  Ints ranks;  // in the job
  std::vector<std::span<const Segmented>> offers;
  std::vector<std::shared_ptr<Group>> children;
  size_t arrived = 0;
  int64_t meetings = 0;
  std::map<std::pair<int, int>, Message*> messages;  // by sender and receiver
};

// A piece at a time, so that each sum is copied while it is in the cache. The terms are added in the members' order.
template <class T>
void sum_range(std::span<const std::span<const Segmented>> offers, size_t array, Interval range, size_t first_target,
               size_t end_target) {
  constexpr int64_t kPiece = 2048;
  std::array<T, kPiece> sums;
  for (int64_t begin = range.begin; begin < range.end; begin += kPiece) {
    const int64_t count = std::min(kPiece, range.end - begin);
    const auto piece = [&](size_t member) { return static_cast<T*>(offers[member][array].data) + begin; };
    std::copy_n(piece(0), count, sums.begin());
    for (size_t member = 1; member < offers.size(); ++member) {
      std::transform(sums.begin(), sums.begin() + count, piece(member), sums.begin(), std::plus());
    }
    for (size_t member = first_target; member < end_target; ++member) std::copy_n(sums.begin(), count, piece(member));
  }
}

auto summing_loop(DType dtype) {
  if (is_float(dtype)) return size_of(dtype) == 4 ? sum_range<float> : sum_range<double>;
  return size_of(dtype) == 4 ? sum_range<std::uint32_t> : sum_range<std::uint64_t>;
}

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(Job& job, std::shared_ptr<Group> group, int member)
      : job_(job), group_(std::move(group)), member_(member) {}

  int member() const override { return member_; }
  int members() const override { return static_cast<int>(group_->ranks.size()); }

  void all_reduce(std::span<const Segmented> arrays) override {
    together(arrays, [&](size_t i) {
      const Interval range = Interval::share(arrays[i].units * arrays[i].unit_size, member_, members());
      summing_loop(arrays[i].dtype)(group_->offers, i, range, 0, members());
    });
  }

  void reduce_scatter(std::span<const Segmented> arrays) override {
    together(arrays, [&](size_t i) {
      const auto [begin, end] = Interval::share(arrays[i].units, member_, members());
      const Interval range = {begin * arrays[i].unit_size, end * arrays[i].unit_size};
      summing_loop(arrays[i].dtype)(group_->offers, i, range, member_, member_ + 1);
    });
  }

  void all_gather(std::span<const Segmented> arrays) override {
    together(arrays, [&](size_t i) {
      for (int other = 0; other < members(); ++other)
        fetch(other, i, Interval::share(arrays[i].units, other, members()));
    });
  }

  void broadcast(int root, void* data, int64_t bytes) override {
    const Segmented array = {data, DType::kU8, bytes};
    together({&array, 1}, [&](size_t i) { fetch(root, i, {0, bytes}); });
  }

  std::unique_ptr<Communicator> split(int color) override {
    std::vector<int> colors(members(), color);
    const Segmented array = {colors.data(), DType::kI32, members()};
    all_gather({&array, 1});
    Ints same = iota(0, members());
    std::erase_if(same, [&](int64_t other) { return colors[other] != color; });
    if (same[0] == member_) group_->children[member_] = std::make_shared<Group>(pick(group_->ranks, same));
    meet(true);
    return std::make_unique<ThreadCommunicator>(job_, group_->children[same[0]],
                                                std::ranges::find(same, member_) - same.begin());
  }

  void send(int to, const void* data, int64_t bytes) override {
    Message message = {data, bytes};
    Lock lock = job_.lock();
    Message*& box = group_->messages[{member_, to}] = &message;
    job_.wake();
    std::exception_ptr failure;
    try {
      job_.wait(lock, rank(), Awaited::kMessage, [&] { return message.state != Message::kOffered; });
    } catch (const Cancelled&) {
      failure = std::current_exception();
    }
    job_.wait_out(lock, [&] { return message.state != Message::kTaken; });
    box = nullptr;
    if (failure) std::rethrow_exception(failure);
  }

  void receive(int from, void* data, int64_t bytes) override {
    Lock lock = job_.lock();
    Message* const& box = group_->messages[{from, member_}];
    job_.wait(lock, rank(), Awaited::kMessage, [&] { return box != nullptr && box->state == Message::kOffered; });
    check(box->bytes == bytes, "rank {} sent {} bytes, expected {}", group_->ranks[from], box->bytes, bytes);
    Message& message = *box;
    message.state = Message::kTaken;
    lock.unlock();
    std::copy_n(static_cast<const std::byte*>(message.data), bytes, static_cast<std::byte*>(data));
    lock.lock();
    message.state = Message::kCopied;
    job_.wake();
  }

  void set_computing(bool is_computing) override {
    job_.set_computing(rank(), is_computing ? std::this_thread::get_id() : std::thread::id());
  }
  void abandon() override { job_.fail_with(std::current_exception()); }

 private:
  int64_t rank() const { return group_->ranks[member_]; }

  // Returns once every member has come. Either all of them then go on, or none does.
  void meet(bool can_fail) {
    Lock lock = job_.lock();
    if (can_fail && job_.failure()) throw Cancelled("another rank has failed");
    const int64_t meeting = group_->meetings;
    const auto is_over = [&] { return group_->meetings != meeting; };
    if (++group_->arrived == group_->ranks.size()) {
      group_->arrived = 0;
      ++group_->meetings;
      return job_.wake();
    }
    try {
      can_fail ? job_.wait(lock, rank(), Awaited::kMeeting, is_over) : job_.wait_out(lock, is_over);
    } catch (const Cancelled&) {
      if (!is_over()) throw;
    }
  }

  // Each member does its part of the work on every member's arrays.
  template <class Work>
  void together(std::span<const Segmented> arrays, const Work& work) {
    group_->offers[member_] = arrays;
    meet(true);
    for (size_t i = 0; i < arrays.size(); ++i) work(i);
    meet(false);
  }

  void fetch(int from, size_t array, Interval units) const {
    const Segmented& own = group_->offers[member_][array];
    if (from == member_) return;
    std::copy_n(group_->offers[from][array].at(units.begin), units.size() * own.unit_bytes(), own.at(units.begin));
  }

  Job& job_;
  std::shared_ptr<Group> group_;
  int member_;
};

}  // namespace

void run_as_threads(int ranks, double timeout_seconds, const std::function<void(Communicator& world)>& work) {
  Job job(ranks, timeout_seconds);
  const auto group = std::make_shared<Group>(iota(0, ranks));
  const auto run = [&](int rank) {
    try {
      ThreadCommunicator world(job, group, rank);
      work(world);
    } catch (...) {
      job.fail_with(std::current_exception());
    }
  };
  std::vector<std::jthread> threads;
  try {
    for (int rank = 1; rank < ranks; ++rank) threads.emplace_back(run, rank);
    run(0);
  } catch (...) {
    job.fail_with(std::current_exception());
  }
  threads.clear();
  if (job.failure()) std::rethrow_exception(job.failure());
}

}  // namespace gradloom
