// The stand-in, under the CUDA module's name. plan.sh puts it in that module's place.
#include "backends/cuda/driver.h"
#include "gpu/stand_in/driver.h"

// An H100 and an A100.
const gradloom::cuda::DriverModule gradloom_cuda_3 = {
    [] { return 2; }, [](int ordinal) { return gradloom::test::make_stand_in(ordinal == 0 ? 90 : 80); }};
