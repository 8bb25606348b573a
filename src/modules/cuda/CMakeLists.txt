# NVIDIA's GPUs, as a module that is loaded when one is asked for, so that the library needs no CUDA.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX /driver\\.cc$)

# Apart from the module, for the tests of what needs no GPU. NCCL is not linked but loaded, and only by several ranks.
add_library(gradloom_cuda_parts STATIC ${sources})
target_include_directories(gradloom_cuda_parts INTERFACE .)
target_include_directories(gradloom_cuda_parts SYSTEM PUBLIC ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
target_link_libraries(gradloom_cuda_parts PUBLIC gradloom_backends_cuda CUDA::cudart CUDA::cublasLt CUDA::nvrtc
                      ${CUDNN_LIBRARY} ${CMAKE_DL_LIBS})

add_library(gradloom_cuda MODULE driver.cc)
target_link_libraries(gradloom_cuda PRIVATE gradloom_cuda_parts)
target_link_options(gradloom_cuda PRIVATE LINKER:--no-undefined)
set_target_properties(gradloom_cuda PROPERTIES PREFIX "" OUTPUT_NAME gradloom-cuda
                      INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR} BUILD_WITH_INSTALL_RPATH ON
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/gradloom)
