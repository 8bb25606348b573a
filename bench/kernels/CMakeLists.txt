# oneDNN is only the peer that these measure against.
find_package(dnnl QUIET)
find_package(benchmark QUIET)
if(dnnl_FOUND)
  add_executable(conv_bench EXCLUDE_FROM_ALL conv_bench.cc onednn_conv.cc)
  target_link_libraries(conv_bench PRIVATE gradloom_backends_cpu_kernels DNNL::dnnl hwy::hwy)
endif()
if(dnnl_FOUND AND benchmark_FOUND)
  add_executable(matmul_bench EXCLUDE_FROM_ALL matmul_bench.cc)
  target_link_libraries(matmul_bench PRIVATE gradloom_backends_cpu_kernels benchmark::benchmark DNNL::dnnl hwy::hwy)
endif()

add_executable(peak_bench EXCLUDE_FROM_ALL peak_bench.cc)
target_link_libraries(peak_bench PRIVATE gradloom_backends_cpu_kernels)
