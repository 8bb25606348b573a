# The programs that test_targets.py runs under an emulator.
set(CMAKE_UNITY_BUILD OFF)
set(CMAKE_WARN_DEPRECATED OFF CACHE BOOL "")
set(gtest_disable_pthreads ON CACHE BOOL "")
set(INSTALL_GTEST OFF CACHE BOOL "")
add_subdirectory(${GRADLOOM_GOOGLETEST} googletest SYSTEM)
add_compile_options(-O1)
target_compile_options(gtest PRIVATE -O0)
target_compile_options(gmock PRIVATE -O0)

file(GLOB sources CONFIGURE_DEPENDS ../kernels/*.cc)
add_executable(kernels_test ${sources})
target_include_directories(kernels_test PRIVATE ..)
target_link_libraries(kernels_test PRIVATE gradloom_backends_cpu_kernels hwy::hwy GTest::gmock_main)
target_link_options(kernels_test PRIVATE ${GRADLOOM_PROGRAM_OPTIONS})
add_custom_target(cross_tests DEPENDS kernels_test)

if(NOT EMSCRIPTEN)
  add_executable(uses_library uses_library.c)
  target_link_libraries(uses_library PRIVATE gradloom_small $<IF:$<PLATFORM_ID:Windows>,-l:libwinpthread.a,Threads::Threads>)
  add_dependencies(cross_tests uses_library)
  # The emulator finds the C library there.
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-sysroot OUTPUT_FILE ${PROJECT_BINARY_DIR}/sysroot.txt)
endif()
