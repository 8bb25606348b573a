# The test device, as a library for other tests and as a stand-in for the CUDA module.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX /module\\.cc$)
add_library(host_driver STATIC ${sources})
target_include_directories(host_driver PUBLIC ../..)
target_link_libraries(host_driver PUBLIC gradloom_backends_cuda
                      PRIVATE gradloom_reference Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(host_driver PRIVATE -O0)
set_source_files_properties(compiler.cc PROPERTIES COMPILE_DEFINITIONS
  "GRADLOOM_HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\";GRADLOOM_HOST_KERNELS=\"${PROJECT_BINARY_DIR}/tests/host-kernels\"")
# The sanitizers cannot follow a change of stacks.
set_source_files_properties(grid.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

add_library(host_driver_module MODULE module.cc)
target_link_libraries(host_driver_module PRIVATE host_driver)
target_link_options(host_driver_module PRIVATE LINKER:--no-undefined)
set_target_properties(host_driver_module PROPERTIES PREFIX "" OUTPUT_NAME gradloom-cuda
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
