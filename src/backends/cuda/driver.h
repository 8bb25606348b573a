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

// (a, b, addend if there is one, result, scratch), all row-major. Sums are in f32 at least.
struct Product {
  enum class Addend : std::uint8_t { kNone, kRow, kMatrix };  // of the result's type; a matrix may be the result itself

  int64_t batch, rows, columns, depth;
  bool transpose_a, transpose_b;
  Addend addend;
  DType factors, result;
  bool allows_tf32;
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

// As ops/attention.h has it: (q, k, v, mask if there is one, y, scratch), or for the gradient
// (q, k, v, dy, mask if there is one, dq, dk, dv, scratch).
struct Attention {
  bool is_gradient;
  Shape q, k, v;
  std::optional<Shape> mask;
  double scale;
  DType dtype;  // of them all
};

class Driver : public Device {
 public:
  // Such as "NVIDIA H100 (sm_90)".
  virtual std::string name() const = 0;

  // Equal texts are compiled once.
  virtual Call compile(const Source& source) = 0;
  // Each gives nothing where its library has no deterministic kernel for the case.
  virtual std::optional<LibraryCall> prepare(const Product& product) = 0;
  virtual std::optional<LibraryCall> prepare(const Convolution& convolution) = 0;
  virtual std::optional<LibraryCall> prepare(const Attention& attention) = 0;

  // The same group as `hosts`, which starts it, for arrays in this device's memory. Its work is on no lane, so what it
  // reads must be finished.
  virtual std::unique_ptr<Communicator> connect(Communicator& hosts, double timeout_seconds) = 0;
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
extern "C" [[gnu::visibility("default")]] const gradloom::cuda::DriverModule gradloom_cuda_2;
