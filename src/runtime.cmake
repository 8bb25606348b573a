# The layers of the small runtime, which the full library is built on too. They must build for every target of ./dev cross.
gradloom_layer(base LINKS ${CMAKE_DL_LIBS})
target_include_directories(gradloom_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(gradloom_base PUBLIC fmt::fmt)
# All of fmt must come before the first use of its light part.
set_source_files_properties(base/error.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(WIN32)
  set_source_files_properties(base/os/posix.cc base/os/system.cc PROPERTIES HEADER_FILE_ONLY ON)
  set_source_files_properties(base/os/windows.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
if(GRADLOOM_RUNTIME_ONLY)
  set_source_files_properties(base/os/module.cc runtime/actor.cc runtime/lane.cc runtime/pipeline.cc runtime/trace.cc
                              PROPERTIES HEADER_FILE_ONLY ON)
endif()

gradloom_layer(ir USES base)
gradloom_layer(ops USES ir)
gradloom_layer(runtime USES base LINKS nlohmann_json::nlohmann_json Threads::Threads)
gradloom_layer(plan USES ops runtime)
gradloom_layer(store USES base LINKS nlohmann_json::nlohmann_json)
gradloom_layer(preprocess USES base LINKS nlohmann_json::nlohmann_json)
set_source_files_properties(preprocess/resize.cc PROPERTIES COMPILE_OPTIONS -O3)

gradloom_layer(backends/cpu/kernels USES base LINKS hwy::hwy Threads::Threads)
# Highway includes a vectorised file again for every instruction set, so it cannot be in a group.
get_target_property(kernel_sources gradloom_backends_cpu_kernels SOURCES)
foreach(source ${kernel_sources})
  file(STRINGS ${source} is_vectorised REGEX "^#define HWY_TARGET_INCLUDE")
  if(is_vectorised)
    set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endforeach()
# Contraction would let the same source round differently from one loop to the next. Kernels ask for fused
# multiply-adds by name.
target_compile_options(gradloom_backends_cpu_kernels PRIVATE -O3 -ffp-contract=off -fno-math-errno)
if(CMAKE_CXX_FLAGS_RELEASE MATCHES -fsanitize)
  # These checks put every vector in memory, and an unrolled kernel then takes minutes to compile.
  target_compile_options(gradloom_backends_cpu_kernels PRIVATE -O1 -fno-sanitize-address-use-after-scope
                         -fno-sanitize=alignment,null,object-size,pointer-overflow,vptr)
endif()
gradloom_layer(backends/cpu/lower USES plan backends/cpu/kernels)
gradloom_layer(loom USES backends/cpu/lower store preprocess LINKS nlohmann_json::nlohmann_json)
set_source_files_properties(loom/feeder.cc PROPERTIES COMPILE_OPTIONS -O3)

add_library(gradloom_runtime_api OBJECT runtime_api/runtime.cc)
target_link_libraries(gradloom_runtime_api PUBLIC gradloom_loom)
if(EMSCRIPTEN)
  return()
endif()
add_library(gradloom_small SHARED)
add_library(gradloom::runtime ALIAS gradloom_small)
target_include_directories(gradloom_small PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(gradloom_small PRIVATE gradloom_runtime_api)
target_link_options(gradloom_small PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/runtime_api/exports.map
                    LINKER:--no-undefined LINKER:--gc-sections)
set_target_properties(gradloom_small PROPERTIES OUTPUT_NAME gradloom-runtime EXPORT_NAME runtime)
if(NOT SKBUILD)  # a wheel holds no links
  set_target_properties(gradloom_small PROPERTIES SOVERSION 1)
endif()
