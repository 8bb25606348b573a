// What the CUDA back end asks of a GPU. It knows pointers and sizes alone. modules/cuda implements it with NVIDIA's
// libraries, and the tests implement it on the host.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "base/window.h"
#include "comm/communicator.h"
#include "runtime/device.h"

namespace gradloom::cuda {

// A kernel in CUDA C++ that needs no header, with every size written into it:
//   extern "C" __global__ void run(void* p0, void* p1, ...)
struct Source {
  std::string text;
  std::array<int64_t, 3> grid = {1, 1, 1};
  int block = 1;  // threads
};

// Queues work on the compute lane. It allocates nothing and does not wait, so it can be captured.
using Call = std::function<void(std::span<void* const> pointers)>;

// A call into a library. Its last pointer is the scratch. Pointers are aligned to their element's size only.
struct LibraryCall {
  Call call;
  int64_t scratch_bytes = 0;
};

// (a, b, addend if there is one, result, the epilogue's if it has one, scratch), all row-major. Sums are in f32 at
// least.
struct Product {
  enum class Addend : std::uint8_t { kNone, kRow, kMatrix };  // of the result's type; a matrix may be the result itself
  // GELU is the tanh form. The last three have a result of their own, of the result's type: GELU's argument, or the
  // sums of a factor over the depth.
  enum class Epilogue : std::uint8_t { kNone, kRelu, kGelu, kGeluAndArgument, kSumsOfA, kSumsOfB };

  int64_t batch, rows, columns, depth;
  bool transpose_a, transpose_b;
  Addend addend;
  DType factors, result;
  bool allows_tf32;
  Epilogue epilogue = Epilogue::kNone;
};

// Activations are [batch, space..., channels], and weights [out channels, window..., in channels / groups].
struct Convolution {
  // (x, w, y, scratch), (dy, w, dx, scratch) and (x, dy, dw, scratch)
  enum class Pass : std::uint8_t { kForward, kInputGradient, kWeightGradient };

  Pass pass;
  Shape x, w, y;
  Window window;
  int64_t groups;
  DType dtype;
  bool allows_tf32;
};

// softmax(scale q k^T + bias) v, for the shapes of ops/attention.h. The statistics are f32 [batch, heads, queries].
//   (q, k, v, mask..., y, statistics, scratch)
//   (q, k, v, dy, y, statistics, mask..., dq, dk, dv, scratch)
// A mask is three arrays: the bias, whose rows are padded to whole vectors of 8, and as i32 each sample's number of
// queries, which is all, and of keys. A query may give anything unless its statistic is finite, and so may the gradient
// of a key past the number.
struct Attention {
  static constexpr int64_t kRowGrain = 8;

  bool is_gradient;
  Shape q, k, v;
  std::optional<Shape> bias;  // [batch or 1, heads or 1, queries, keys]
  bool is_causal;
  double scale;
  DType dtype;  // of all the floats but the statistics
};

class Driver : public Device {
 public:
  // With the libraries' versions, such as "NVIDIA H100 (sm_90), cuBLASLt 130100, cuDNN 91900".
  virtual std::string name() const = 0;
  virtual int64_t memory_bytes() const = 0;

  // Equal texts are compiled once, and others side by side. The first call of any, or `finish`, waits for them all.
  virtual Call compile(const Source& source) = 0;
  // Each gives nothing where its library has no deterministic kernel for the case. A `choice` counts those kernels, in
  // the order in which the library recommends them.
  virtual std::optional<LibraryCall> prepare(const Product& product, int choice) = 0;
  virtual std::optional<LibraryCall> prepare(const Convolution& convolution, int choice) = 0;
  virtual std::optional<LibraryCall> prepare(const Attention& attention) = 0;

  struct Connection {
    Lane lane;          // on which the collective calls are queued, so that they do not wait and can be captured
    bool has_messages;  // which are on no lane, so what they send must be finished
    double timeout_seconds;
  };
  // The same group as `hosts`, which starts it, for arrays in this device's memory. It is ready when this returns, and
  // from then on, waiting for the device fails after the timeout.
  virtual std::unique_ptr<Communicator> connect(Communicator& hosts, const Connection& connection) = 0;
};

// Loads the module and opens a GPU. Fails, saying what is missing: the module, a library, the driver or the device.
std::shared_ptr<Driver> open_driver(int ordinal);
// The GPUs that there are. Fails in the same way.
int count_devices();

// What the module offers.
struct DriverModule {
  int (*count_devices)();
  std::shared_ptr<Driver> (*open_driver)(int ordinal);
};

}  // namespace gradloom::cuda

// The module's one symbol. Its number changes with anything in this file, or in the interfaces that it gathers.
extern "C" [[gnu::visibility("default")]] const gradloom::cuda::DriverModule gradloom_cuda_3;
