# This folder is a project of its own too: cmake -S examples -B out -DCMAKE_PREFIX_PATH=<where gradloom is>
cmake_minimum_required(VERSION 3.25)
project(gradloom_examples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(gradloom REQUIRED)
endif()

add_executable(fine_tune cpp/fine_tune.cc)
add_executable(from_scratch cpp/from_scratch.cc)
add_executable(fine_tune_c c/fine_tune.c)
foreach(example fine_tune from_scratch fine_tune_c)
  target_link_libraries(${example} PRIVATE gradloom::gradloom)
endforeach()
