// The stand-in, under the CUDA module's name. plan.sh puts it in that module's place.
#include "backends/cuda/module.h"

#include "gpu/stand_in/driver.h"

const gradloom::cuda::DriverModule gradloom_cuda_1 = {[] { return 1; },
                                                      [](int) { return gradloom::test::make_stand_in(90); }};
