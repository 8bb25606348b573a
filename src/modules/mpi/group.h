#pragma once

#include "comm/communicator.h"
#include "watch.h"

namespace gradloom::mpi {

// Takes over the handle. The watch must outlive it.
std::unique_ptr<Communicator> make_group(MPI_Comm handle, Watch& watch);

}  // namespace gradloom::mpi
