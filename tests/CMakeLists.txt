find_package(GTest REQUIRED)

# Makes the files *.cc of tests/FOLDER one test program, FOLDER_test.
function(gradloom_test folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE GTest::gmock_main ${ARGN})
  # Tests spend their time in the library, and compile in half the time unoptimised.
  target_compile_options(${folder}_test PRIVATE -O0)
  add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1)
endfunction()

gradloom_test(base gradloom_base)
gradloom_test(runtime gradloom_runtime gradloom_comm)
gradloom_test(jinja gradloom_text_jinja nlohmann_json::nlohmann_json)
gradloom_test(data gradloom_data libzip::zip ZLIB::ZLIB)
gradloom_test(tokenizer gradloom_text_tokenizer)
gradloom_test(kernels gradloom_backends_cpu_kernels hwy::hwy)
# Highway includes a test again for each instruction set, by its path.
target_include_directories(kernels_test PRIVATE .)
set_target_properties(kernels_test PROPERTIES UNITY_BUILD OFF)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC gradloom_api GTest::gmock)

gradloom_test(allocation test_support)
gradloom_test(library gradloom)
gradloom_test(saved_step gradloom gradloom_small)
target_include_directories(saved_step_test PRIVATE .)
gradloom_test(c_api gradloom dlpack::dlpack)
gradloom_test(compiler test_support hwy::hwy)
gradloom_test(onnx test_support)

add_subdirectory(cuda/host)
gradloom_test(cuda test_support host_driver)
target_sources(cuda_test PRIVATE compiler/operator_cases.cc compiler/random_graph.cc)

find_package(Python REQUIRED COMPONENTS Interpreter)
# The node tests are those of a later onnx than the one that gradloom links, so it is installed beside that one.
set(onnx_release 1.24.0)
set(onnx_folder ${CMAKE_CURRENT_BINARY_DIR}/onnx-${onnx_release})
add_custom_command(
  OUTPUT ${onnx_folder}/defaults.onnx
  COMMAND ${Python_EXECUTABLE} -m pip install --quiet --upgrade --no-deps --no-compile --target ${onnx_folder}/package
          onnx==${onnx_release}
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${onnx_folder}/package ${Python_EXECUTABLE}
          ${CMAKE_CURRENT_SOURCE_DIR}/conformance/node_cases.py ${onnx_folder}
  DEPENDS conformance/node_cases.py)
add_custom_target(onnx_node_cases DEPENDS ${onnx_folder}/defaults.onnx)
gradloom_test(conformance test_support)
gradloom_test(emit test_support ONNX::onnx protobuf::libprotobuf)
foreach(test conformance_test emit_test)
  add_dependencies(${test} onnx_node_cases)
  target_compile_definitions(${test} PRIVATE GRADLOOM_ONNX_NODE_TESTS="${onnx_folder}/node"
                                             GRADLOOM_ONNX_DEFAULTS="${onnx_folder}/defaults.onnx")
endforeach()

add_subdirectory(fuzz)

# Only cross builds use it, but the linter needs its flags.
add_library(library_parts OBJECT EXCLUDE_FROM_ALL ../cmake/cross/library_parts.cc)
target_link_libraries(library_parts PRIVATE fmt::fmt hwy::hwy)

add_test(NAME cli COMMAND ${Python_EXECUTABLE} -m pytest --quiet --numprocesses auto ${CMAKE_CURRENT_SOURCE_DIR}/cli)
set_tests_properties(cli PROPERTIES ENVIRONMENT "GRADLOOM=$<TARGET_FILE:gradloom_cli>")

if(GRADLOOM_CUDA)
  add_library(stand_in_driver STATIC gpu/stand_in/driver.cc)
  target_include_directories(stand_in_driver PUBLIC .)
  target_link_libraries(stand_in_driver PUBLIC gradloom_cuda_parts)
  target_compile_definitions(stand_in_driver PRIVATE GRADLOOM_DRIVER_STUB="${CUDA_cuda_driver_LIBRARY}")
  add_library(stand_in_module MODULE gpu/stand_in/module.cc)
  target_link_libraries(stand_in_module PRIVATE stand_in_driver)
  set_target_properties(stand_in_module PROPERTIES PREFIX "" OUTPUT_NAME gradloom-cuda
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand_in)

  add_library(mock_libraries SHARED cuda_calls/mock/libraries.cc)
  target_include_directories(mock_libraries PUBLIC .)
  target_include_directories(mock_libraries SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(mock_libraries PROPERTIES OUTPUT_NAME nccl SOVERSION 2
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock)
  # It comes first, so its functions take the place of the runtime's.
  gradloom_test(cuda_calls mock_libraries gradloom_cuda_parts)

  gradloom_test(gpu test_support stand_in_driver host_driver)
  target_sources(gpu_test PRIVATE compiler/operator_cases.cc)
  add_dependencies(gpu_test gradloom_cuda)
  add_dependencies(cuda_test gradloom_cuda)
  # They look for the module as the library does, so they lie where the library does.
  set_target_properties(gpu_test cuda_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  add_test(NAME gpu_steps COMMAND ${Python_EXECUTABLE} -m pytest --quiet ${CMAKE_CURRENT_SOURCE_DIR}/gpu)
  set_tests_properties(gpu gpu_steps PROPERTIES ENVIRONMENT
                       "XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache;GRADLOOM_BUILD=${PROJECT_BINARY_DIR}")
endif()

if(GRADLOOM_PYTHON)
  add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest --quiet ${CMAKE_CURRENT_SOURCE_DIR}/python)
  set_tests_properties(python PROPERTIES ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;GRADLOOM_BUILD=${PROJECT_BINARY_DIR}")
endif()

# Keep this last.
get_property(all_tests DIRECTORY PROPERTY TESTS)
set_property(TEST ${all_tests} APPEND PROPERTY ENVIRONMENT GRADLOOM_VERIFY=1)
