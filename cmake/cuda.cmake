# Looks for all that the CUDA module needs, which is no CUDA compiler, and sets GRADLOOM_CUDA to whether it is there.
find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  # conda keeps cuDNN and NCCL apart from the toolkit's own headers.
  set(cuda_folders ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${cuda_folders} PATH_SUFFIXES include)
  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${cuda_folders} PATH_SUFFIXES include)
endif()
if(TARGET CUDA::cublasLt AND TARGET CUDA::nvrtc AND CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY AND NCCL_INCLUDE_DIR)
  set(has_cuda ON)
else()
  set(has_cuda OFF)
endif()

option(GRADLOOM_CUDA "Build the module for NVIDIA's GPUs, which needs CUDA 13, cuDNN 9 and NCCL's header" ${has_cuda})
if(GRADLOOM_CUDA AND NOT has_cuda)
  message(FATAL_ERROR "GRADLOOM_CUDA needs CUDA 13 with cuBLASLt and NVRTC, cuDNN 9 and nccl.h. Set CUDAToolkit_ROOT, "
                      "add their folders to CMAKE_PREFIX_PATH, or turn it off.")
endif()
