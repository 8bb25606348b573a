cmake_minimum_required(VERSION 3.25)
project(gradloom VERSION 0.1.0 DESCRIPTION "Trains ONNX models" LANGUAGES CXX)

option(GRADLOOM_BUILD_TESTS "Build the tests and the kernel benchmarks" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Designated initialisers leave defaults out on purpose.
add_compile_options(-Wall -Wextra -Wpedantic -Wno-missing-field-initializers)

find_package(CLI11 REQUIRED)
find_package(dnnl REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(libzip REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX REQUIRED)
find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

include(cmake/layer.cmake)
add_subdirectory(src)

if(GRADLOOM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
