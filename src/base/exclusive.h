#pragma once

#include <atomic>

#include "base/error.h"

namespace gradloom {

// The use of an object for one call. A second user, another thread or a callback, is refused instead of let in.
template <class T>
class Exclusive {
 public:
  Exclusive(T& object, std::atomic<bool>& is_busy, const char* what) : object_(object), is_busy_(is_busy) {
    require(!is_busy.exchange(true), "the {} is in use, by another thread or by the call that this one is inside",
            what);
  }
  Exclusive(const Exclusive&) = delete;
  Exclusive& operator=(const Exclusive&) = delete;
  ~Exclusive() { is_busy_ = false; }

  T* operator->() const { return &object_; }
  T& operator*() const { return object_; }

 private:
  T& object_;
  std::atomic<bool>& is_busy_;
};

}  // namespace gradloom
