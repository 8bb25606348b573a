// The stand-in, under the CUDA module's name. plan.sh puts it in that module's place.
#include "backends/cuda/driver.h"
#include "gpu/stand_in/driver.h"

// An A100 and an H100.
const gradloom::cuda::DriverModule gradloom_cuda_2 = {
    [] { return 2; }, [](int ordinal) { return gradloom::test::make_stand_in(ordinal == 0 ? 80 : 90); }};
