#include "cuda/host/compiler.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <future>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "backends/cuda/codegen/prelude.h"
#include "base/shape.h"

namespace gradloom::test {

struct HostKernel::Unit {
  std::string text;
  std::string name;  // of its file and its symbol
  size_t parameters;
  Entry entry = nullptr;
};

namespace {

namespace fs = std::filesystem;
using Unit = HostKernel::Unit;

constexpr int64_t kLeastUnitsPerJob = 32;

// A misaligned pack, or an index that overflows, traps.
constexpr const char* kCommand = GRADLOOM_HOST_COMPILER
    " -std=c++20 -O0 -w -pipe -shared -fPIC -nostdlib -fvisibility=hidden -fno-exceptions -ffp-contract=off"
    " -fsanitize=alignment,signed-integer-overflow,shift-exponent,integer-divide-by-zero,bounds"
    " -fsanitize-undefined-trap-on-error";

// What NVRTC has built in. A block's threads share statics, since one block runs at a time.
constexpr const char* kBuiltIns = R"(
struct Machine {
  struct { unsigned x, y, z; } thread, block, block_size, grid_size;
  void (*barrier)();
  unsigned (*shuffle_xor)(unsigned, unsigned, int);
};
static const Machine* machine;
#define threadIdx machine->thread
#define blockIdx machine->block
#define blockDim machine->block_size
#define gridDim machine->grid_size
#define __syncthreads machine->barrier
#define __shfl_xor_sync machine->shuffle_xor
#define __shared__ static
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
#define __fmul_rn(a, b) (float(a) * float(b))
#define __dmul_rn(a, b) (double(a) * double(b))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define memcpy __builtin_memcpy
#define f16_bits(x) __builtin_bit_cast(unsigned short, _Float16(x))
#define f16_value(x) float(__builtin_bit_cast(_Float16, x))
#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sqrt) UNARY(erf) UNARY(erfc) UNARY(fabs)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(floor) UNARY(ceil) UNARY(rint)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) BINARY(fmod) BINARY(pow) BINARY(fmax)
)";

// The texts share one copy of the prelude.
constexpr const char* kUnit = R"(
namespace {0}_space {{
#define run {0}_run
{1}
#undef run
extern "C" __attribute__((visibility("default"))) void {0}(const Machine* given, void* const* p) {{
  machine = given;
  {0}_run({2});
}}
}}
)";

fs::path library_of(const Unit& unit) { return fs::path(GRADLOOM_HOST_KERNELS) / (unit.name + ".so"); }

// Leaves the source, and a link to one library for each unit. Other processes may be doing the same.
void build(std::span<Unit* const> units) {
  const fs::path stem = fs::path(GRADLOOM_HOST_KERNELS) / strf("{}-{}", units[0]->name, getpid());
  fs::create_directories(stem.parent_path());
  std::ofstream file(stem.string() + ".cc");
  file << kBuiltIns << cuda::prelude();
  for (const Unit* unit : units) {
    const std::string pointers = "p[" + join(iota(0, unit->parameters), "], p[") + "]";
    file << strf(kUnit, unit->name, unit->text, pointers);
  }
  file.close();
  const std::string command = strf("{0} '{1}.cc' -o '{1}.so' -lm -lc -lgcc 2> '{1}.log'", kCommand, stem.string());
  // NOLINTNEXTLINE(bugprone-command-processor): every word of it comes from the build.
  if (std::system(command.c_str()) != 0) {
    std::string messages(4000, '\0');
    messages.resize(std::ifstream(stem.string() + ".log").read(messages.data(), std::ssize(messages)).gcount());
    fail("the host's compiler refused a kernel:\n{}", messages);
  }
  for (const Unit* unit : units) {
    std::error_code is_there_already;
    fs::create_hard_link(stem.string() + ".so", library_of(*unit), is_there_already);
  }
  fs::remove(stem.string() + ".so");
  fs::remove(stem.string() + ".log");
}

void build_in_parallel(const std::vector<Unit*>& units) {
  const int64_t count = std::ssize(units);
  const int64_t jobs = std::min<int64_t>(ceil_div(count, kLeastUnitsPerJob), std::thread::hardware_concurrency());
  std::vector<std::future<void>> running;
  for (int64_t job = 0; job < jobs; ++job) {
    const std::span part(units.begin() + count * job / jobs, units.begin() + count * (job + 1) / jobs);
    running.push_back(std::async(std::launch::async, build, part));
  }
  for (std::future<void>& job : running) job.get();
}

class Registry {
 public:
  const Unit* add(std::string_view text) {
    if (text.starts_with(cuda::prelude())) text.remove_prefix(cuda::prelude().size());
    const std::string name = strf("k{:016x}", std::hash<std::string>()(common_ + std::string(text)));
    const std::scoped_lock lock(mutex_);
    const auto [found, is_new] = units_.try_emplace(name, Unit{std::string(text), name, count_parameters(text)});
    check(found->second.text == text, "two kernels have the hash {}", name);
    if (is_new) waiting_.push_back(&found->second);
    return &found->second;
  }

  Entry entry_of(const Unit& unit) {
    const std::scoped_lock lock(mutex_);
    if (unit.entry == nullptr) load(std::exchange(waiting_, {}));
    check(unit.entry != nullptr, "a kernel could not be built");
    return unit.entry;
  }

 private:
  static size_t count_parameters(std::string_view text) {
    const size_t begin = text.rfind(" run(");
    check(begin != std::string_view::npos, "a kernel has no function named run");
    return std::ranges::count(text.substr(begin, text.find(')', begin) - begin), '*');
  }

  static void load(const std::vector<Unit*>& units) {
    std::vector<Unit*> missing = units;
    std::erase_if(missing, [](const Unit* unit) { return fs::exists(library_of(*unit)); });
    build_in_parallel(missing);
    for (Unit* unit : units) {
      void* library = dlopen(library_of(*unit).c_str(), RTLD_NOW | RTLD_LOCAL);
      if (library == nullptr) fail("a kernel cannot be loaded: {}", dlerror());
      unit->entry = reinterpret_cast<Entry>(dlsym(library, unit->name.c_str()));
    }
  }

  const std::string common_ = strf("{}{}{}{}", kCommand, kBuiltIns, kUnit, cuda::prelude());
  std::mutex mutex_;
  std::unordered_map<std::string, Unit> units_;
  std::vector<Unit*> waiting_;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

HostKernel::HostKernel(const std::string& text) : unit_(registry().add(text)) {}

size_t HostKernel::parameters() const { return unit_->parameters; }

Entry HostKernel::entry() const { return registry().entry_of(*unit_); }

}  // namespace gradloom::test
