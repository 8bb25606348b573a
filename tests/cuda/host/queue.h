#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace gradloom::test {

// A thread that does what it is given in order, after seeded delays.
class Queue {
 public:
  using Work = std::function<void()>;

  explicit Queue(unsigned seed);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  void add(Work work);
  // How much has been added, and waiting until so much is done.
  int64_t given();
  void wait_for(int64_t count);

  // Throws the first failure of any work. The rest is done all the same, as on a GPU.
  void raise();

 private:
  void serve(unsigned seed);

  std::mutex mutex_;
  std::condition_variable has_work_, has_progressed_;
  std::deque<Work> waiting_;
  int64_t given_ = 0, done_ = 0;
  bool is_closed_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace gradloom::test
