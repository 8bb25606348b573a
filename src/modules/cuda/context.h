// CUDA keeps a current context for each thread, and with it a current device. A call into gradloom borrows its GPU's,
// and leaves the caller's as it was.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

struct CUctx_st;

namespace gradloom::cuda {

// `action` completes "cannot".
void check_cuda(cudaError_t status, std::string_view action);

// A GPU's primary context, which lasts as long as the process.
class Context {
 public:
  explicit Context(int ordinal);

  class Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool is_entered_;  // if it is not, CUDA has ended or failed, and the next call says so
  };

  // Has `destroy` run in this context too.
  template <class T, class Destroy>
  std::shared_ptr<T> owning(T* object, Destroy destroy) const {
    return {object, [context = *this, destroy](T* own) {
              const Scope scope(context);
              destroy(own);
            }};
  }

 private:
  CUctx_st* context_ = nullptr;
};

}  // namespace gradloom::cuda
