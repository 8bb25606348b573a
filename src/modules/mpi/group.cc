// Every call is one of MPI's nonblocking ones, so that the wait for it can be watched.
#include "group.h"

#include <climits>
#include <cstring>
#include <map>

namespace gradloom::mpi {
namespace {

using Pace = Watch::Pace;

// MPI counts in ints.
constexpr int64_t kMostBytes = int64_t{1} << 30;
// Less than this needs no polling to get through.
constexpr int64_t kSmallBytes = 16 << 10;

MPI_Datatype type_of(DType dtype) {
  if (dtype == DType::kF32) return MPI_FLOAT;
  if (dtype == DType::kF64) return MPI_DOUBLE;
  const int64_t size = size_of(dtype);
  return size == 1 ? MPI_INT8_T : size == 2 ? MPI_INT16_T : size == 4 ? MPI_INT32_T : MPI_INT64_T;
}

int count_of(const Segmented& array) {
  const int64_t count = array.units * array.unit_size;
  check(count <= INT_MAX, "ranks cannot exchange a tensor of {} elements; MPI's limit is {}", count, INT_MAX);
  return static_cast<int>(count);
}

class Group final : public Communicator {
 public:
  Group(MPI_Comm handle, Watch& watch) : handle_(handle), watch_(watch) {
    check_call(MPI_Comm_rank(handle, &member_));
    check_call(MPI_Comm_size(handle, &members_));
  }
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() override {
    if (std::uncaught_exceptions() == 0) MPI_Comm_free(&handle_);
  }

  int member() const override { return member_; }
  int members() const override { return members_; }

  void all_reduce(std::span<const Segmented> arrays) override {
    together(arrays, [&](const Segmented& array, MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, array.data, count_of(array), type_of(array.dtype), MPI_SUM, handle_, request);
    });
  }

  void reduce_scatter(std::span<const Segmented> arrays) override {
    together(arrays, [&](const Segmented& array, MPI_Request* request) {
      return MPI_Ireduce_scatter(MPI_IN_PLACE, array.data, segments_of(array).counts.data(), type_of(array.dtype),
                                 MPI_SUM, handle_, request);
    });
    // MPI leaves a member's segment at the start.
    for (const Segmented& array : arrays) {
      const Interval own = Interval::share(array.units, member_, members_);
      if (!own.empty()) std::memmove(array.at(own.begin), array.data, own.size() * array.unit_bytes());
    }
  }

  void all_gather(std::span<const Segmented> arrays) override {
    together(arrays, [&](const Segmented& array, MPI_Request* request) {
      const Segments& segments = segments_of(array);
      return MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, array.data, segments.counts.data(),
                             segments.starts.data(), type_of(array.dtype), handle_, request);
    });
  }

  void broadcast(int root, void* data, int64_t bytes) override {
    for (int64_t done = 0; done < bytes; done += kMostBytes) {
      const Segmented piece = {static_cast<std::byte*>(data) + done, DType::kU8, std::min(kMostBytes, bytes - done)};
      together({&piece, 1}, [&](const Segmented& array, MPI_Request* request) {
        return MPI_Ibcast(array.data, count_of(array), MPI_BYTE, root, handle_, request);
      });
    }
  }

  std::unique_ptr<Communicator> split(int color) override {
    meet();
    MPI_Comm part = MPI_COMM_NULL;
    check_call(MPI_Comm_split(handle_, color, member_, &part));
    return make_group(part, watch_);
  }

  void send(int to, const void* data, int64_t bytes) override {
    in_pieces(bytes, [&](int64_t offset, int count, MPI_Request* request) {
      return MPI_Issend(static_cast<const std::byte*>(data) + offset, count, MPI_BYTE, to, 0, handle_, request);
    });
  }

  void receive(int from, void* data, int64_t bytes) override {
    in_pieces(bytes, [&](int64_t offset, int count, MPI_Request* request) {
      return MPI_Irecv(static_cast<std::byte*>(data) + offset, count, MPI_BYTE, from, 0, handle_, request);
    });
  }

  void set_computing(bool is_computing) override {
    watch_.set_computing(is_computing ? std::this_thread::get_id() : std::thread::id());
  }
  void abandon() override { watch_.abandon(); }

 private:
  struct Segments {
    std::vector<int> counts;
    std::vector<int> starts;
  };

  // MPI reads them until the call is done.
  const Segments& segments_of(const Segmented& array) {
    Segments& segments = segments_[{array.units, array.unit_size}];
    count_of(array);
    for (int other = static_cast<int>(segments.counts.size()); other < members_; ++other) {
      const Interval share = Interval::share(array.units, other, members_);
      segments.counts.push_back(static_cast<int>(share.size() * array.unit_size));
      segments.starts.push_back(static_cast<int>(share.begin * array.unit_size));
    }
    return segments;
  }

  void meet() {
    MPI_Request request = MPI_REQUEST_NULL;
    check_call(MPI_Ibarrier(handle_, &request));
    watch_.wait({&request, 1}, Pace::kPatient);
  }

  // Large arrays move only while all the members poll, so they meet first.
  template <class Start>
  void together(std::span<const Segmented> arrays, const Start& start) {
    int64_t bytes = 0;
    for (const Segmented& array : arrays) bytes += array.units * array.unit_bytes();
    if (bytes > kSmallBytes) meet();
    requests_.assign(arrays.size(), MPI_REQUEST_NULL);
    for (size_t i = 0; i < arrays.size(); ++i) check_call(start(arrays[i], &requests_[i]));
    watch_.wait(requests_, bytes > kSmallBytes ? Pace::kEager : Pace::kPatient);
  }

  // The first piece is small, and is how the two meet.
  template <class Start>
  void in_pieces(int64_t bytes, const Start& start) {
    for (int64_t done = 0; done < bytes;) {
      const int64_t count = std::min(done == 0 ? kSmallBytes / 4 : kMostBytes, bytes - done);
      MPI_Request request = MPI_REQUEST_NULL;
      check_call(start(done, static_cast<int>(count), &request));
      watch_.wait_for_message(request, done == 0 ? Pace::kPatient : Pace::kEager);
      done += count;
    }
  }

  MPI_Comm handle_;
  Watch& watch_;
  int member_ = 0;
  int members_ = 1;
  std::vector<MPI_Request> requests_;
  std::map<std::pair<int64_t, int64_t>, Segments> segments_;
};

}  // namespace

std::unique_ptr<Communicator> make_group(MPI_Comm handle, Watch& watch) {
  return std::make_unique<Group>(handle, watch);
}

}  // namespace gradloom::mpi
