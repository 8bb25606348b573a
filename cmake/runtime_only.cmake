# The small runtime by itself, as a cross compiler builds it. It takes three libraries as headers alone.
set(GRADLOOM_HEADERS "" CACHE PATH "The folder that holds fmt/, hwy/ and nlohmann/")
set(GRADLOOM_GOOGLETEST /usr/src/googletest CACHE PATH "GoogleTest's source, for the tests")

# That folder may hold another system's headers too, so only links to these are on the path.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/headers)
foreach(library fmt hwy nlohmann)
  if(NOT IS_DIRECTORY ${GRADLOOM_HEADERS}/${library})
    message(FATAL_ERROR "Set GRADLOOM_HEADERS to a folder that holds ${library}/")
  endif()
  file(CREATE_LINK ${GRADLOOM_HEADERS}/${library} ${PROJECT_BINARY_DIR}/headers/${library} SYMBOLIC)
endforeach()
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/headers)
add_compile_definitions(FMT_USE_LOCALE=0 JSON_NO_IO HWY_HEADER_ONLY HWY_STATIC_DEFINE HWY_NO_LIBCXX _FILE_OFFSET_BITS=64)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_compile_definitions(HWY_COMPILE_ONLY_STATIC)
endif()
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)

find_package(Threads)
if(EMSCRIPTEN)
  # A higher level would run Binaryen, and conda-forge's is too old for its Emscripten.
  add_link_options(-O1 -g0 -sASSERTIONS=0)
  # Threads would need a server's special headers.
  set_target_properties(Threads::Threads PROPERTIES INTERFACE_COMPILE_OPTIONS "" INTERFACE_LINK_LIBRARIES "")
endif()
add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
add_library(library_parts STATIC cmake/cross/library_parts.cc)
add_library(fmt::fmt ALIAS library_parts)
add_library(hwy::hwy ALIAS library_parts)

add_subdirectory(src)
add_subdirectory(cli/runtime)
# The kernels keep their speed, and the rest is made small.
foreach(part base ir ops runtime plan store backends_cpu_lower loom runtime_api runtime_cli)
  target_compile_options(gradloom_${part} PRIVATE -Os)
endforeach()
set_source_files_properties(src/base/scalar_op.cc src/store/checksum.cc DIRECTORY src
                            PROPERTIES COMPILE_OPTIONS -O2 SKIP_UNITY_BUILD_INCLUSION ON)
target_link_options(gradloom_runtime_cli PRIVATE ${GRADLOOM_PROGRAM_OPTIONS} -Wl,-s $<$<PLATFORM_ID:Windows>:-municode>)
if(EMSCRIPTEN)
  add_subdirectory(js)
else()
  target_link_options(gradloom_small PRIVATE -Wl,-s -static-libstdc++ -static-libgcc $<$<PLATFORM_ID:Windows>:-static>)
endif()
if(WIN32)
  set_target_properties(gradloom_small PROPERTIES PREFIX "" ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
file(COPY include/gradloom/api.h include/gradloom/c_types.h include/gradloom/runtime.h
     DESTINATION ${PROJECT_BINARY_DIR}/include/gradloom)

if(GRADLOOM_BUILD_TESTS AND IS_DIRECTORY ${GRADLOOM_GOOGLETEST})
  add_subdirectory(tests/cross EXCLUDE_FROM_ALL)
endif()
