// What ranks do together. It knows pointers and sizes alone.
#pragma once

#include <memory>
#include <span>

#include "base/dtype.h"
#include "base/shape.h"

namespace gradloom {

// An array of `units` runs of `unit_size` elements. A member's segment is its share of the units.
struct Segmented {
  void* data = nullptr;
  DType dtype = DType::kU8;
  int64_t units = 0;
  int64_t unit_size = 1;

  int64_t unit_bytes() const { return unit_size * size_of(dtype); }
  std::byte* at(int64_t unit) const { return static_cast<std::byte*>(data) + unit * unit_bytes(); }
};

// A group of ranks, as one of its members sees it. Each call returns when its work is done, or on a device
// queued, and fails, naming the rank, if another keeps it waiting for too long.
//
// All members make the same collective calls in the same order, each from one thread at a time. Those work in place.
// Sums are of f32, f64, i32 or i64, and give the same bits every time.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int member() const = 0;
  virtual int members() const = 0;

  // Every member gets the sums.
  virtual void all_reduce(std::span<const Segmented> arrays) = 0;
  // Each member gets the sums in its own segment. The rest is then unspecified.
  virtual void reduce_scatter(std::span<const Segmented> arrays) = 0;
  // Every member gets each one's segment.
  virtual void all_gather(std::span<const Segmented> arrays) = 0;
  virtual void broadcast(int root, void* data, int64_t bytes) = 0;
  // The members that give the same colour, in their order here, as a new group whose calls do not meet this one's.
  virtual std::unique_ptr<Communicator> split(int color) = 0;

  // Messages between two members arrive in order. A send may wait for its receive. Between different pairs, or in
  // different directions, these may be called from several threads at once.
  virtual void send(int to, const void* data, int64_t bytes) = 0;
  virtual void receive(int from, void* data, int64_t bytes) = 0;

  // For a thread that computes while others of its rank wait to send and receive, in any group. Until it has ended,
  // their waiting does not excuse the rank from a stall.
  virtual void set_computing(bool /*is_computing*/) {}
  // For a rank that is handling a failure: its other threads' calls, in every group, fail instead of waiting.
  virtual void abandon() {}
};

// For when a rank has waited too long. The `absent` ranks are those that are not waiting too.
inline std::string describe_stall(const Ints& absent, double seconds) {
  const std::string who = absent.empty() ? "the ranks have waited for each other"
                          : absent.size() == 1
                              ? strf("rank {} has died or stalled: the others waited for it", absent[0])
                              : strf("ranks {} have died or stalled: the others waited", join(absent));
  return strf("{} for {} seconds. If a step can take that long, raise --timeout", who, seconds);
}

}  // namespace gradloom
