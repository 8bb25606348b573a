#pragma once

#include "gpu.h"

namespace gradloom::cuda {

// Driver::connect, through NCCL. Every member of `hosts` calls it.
std::unique_ptr<Communicator> connect_gpus(std::shared_ptr<const Gpu> gpu, Communicator& hosts,
                                           const Driver::Connection& connection);

}  // namespace gradloom::cuda
