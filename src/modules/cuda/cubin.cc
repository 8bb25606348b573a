#include "cubin.h"

#include <nvrtc.h>

#include <algorithm>
#include <semaphore>

#include "base/os/system.h"

namespace gradloom::cuda {
namespace {

void check_nvrtc(nvrtcResult status) {
  check(status == NVRTC_SUCCESS, "NVRTC failed: {}", nvrtcGetErrorString(status));
}

std::string log_of(nvrtcProgram program) {
  size_t bytes = 0;
  check_nvrtc(nvrtcGetProgramLogSize(program, &bytes));
  std::string log(bytes, '\0');
  check_nvrtc(nvrtcGetProgramLog(program, log.data()));
  return log.substr(0, log.find('\0'));
}

std::string run_compiler(const std::string& text, std::span<const char* const> options) {
  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtcCreateProgram(&program, text.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  const nvrtcResult status = nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (status != NVRTC_SUCCESS) {
    fail("NVRTC cannot compile a kernel with {} ({}):\n{}", options[0], nvrtcGetErrorString(status), log_of(program));
  }
  size_t bytes = 0;
  check_nvrtc(nvrtcGetCUBINSize(program, &bytes));
  std::string cubin(bytes, '\0');
  check_nvrtc(nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

}  // namespace

std::string compile_cubin(const std::string& text, int architecture, const DiskCache& cache) {
  const std::string target = strf("--gpu-architecture=sm_{}", architecture);
  const std::array options = {
      target.c_str(),
      "--fmad=false",     // contraction would round differently from the CPU
      "-default-device",  // or a generic lambda is taken for the host's
      "--std=c++20",     "--minimal", "--no-cache",
  };
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor));
  const std::string key = strf("NVRTC {}.{} {}\n{}", major, minor, join(options, " "), text);
  if (std::optional<std::string> cubin = cache.find(key)) return *std::move(cubin);
  std::string cubin = run_compiler(text, options);
  cache.store(key, cubin);
  return cubin;
}

std::future<std::string> start_compiling(std::string text, int architecture, DiskCache cache) {
  static std::counting_semaphore<> cores(os::available_cores());
  cores.acquire();
  std::shared_ptr<void> core(nullptr, [](void* /*nothing*/) { cores.release(); });
  return std::async(std::launch::async,
                    [architecture, core = std::move(core), text = std::move(text), cache = std::move(cache)]() mutable {
                      const std::shared_ptr<void> held = std::move(core);
                      return compile_cubin(text, architecture, cache);
                    });
}

void check_launch(const Source& source) {
  const auto [x, y, z] = source.grid;
  check(std::min({x, y, z}) >= 0 && x <= INT32_MAX && std::max(y, z) <= UINT16_MAX && source.block > 0 &&
            source.block <= 1024,
        "CUDA cannot launch a grid of [{}] blocks of {} threads", join(source.grid, ","), source.block);
}

}  // namespace gradloom::cuda
