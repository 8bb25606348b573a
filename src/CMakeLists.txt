gradloom_layer(base LINKS ${CMAKE_DL_LIBS})
target_include_directories(gradloom_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(gradloom_base PUBLIC fmt::fmt)
# All of fmt must come before the first use of its light part.
set_source_files_properties(base/error.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

gradloom_layer(ir USES base)
gradloom_layer(ops USES ir)
gradloom_layer(reference USES ops)
gradloom_layer(autodiff USES ops)
gradloom_layer(passes USES reference)
gradloom_layer(onnx/format COLD USES base LINKS ONNX::onnx protobuf::libprotobuf nlohmann_json::nlohmann_json)
gradloom_layer(onnx/import COLD USES onnx/format passes)
gradloom_layer(onnx/edit COLD USES onnx/import)
gradloom_layer(onnx/evidence COLD USES onnx/edit LINKS nlohmann_json::nlohmann_json)
gradloom_layer(onnx/emit COLD USES onnx/import LINKS nlohmann_json::nlohmann_json)
if(CMAKE_CXX_FLAGS_RELEASE MATCHES -fsanitize=thread)
  # Protobuf would add a field to each message, which the installed libraries do not have.
  target_compile_options(gradloom_onnx_format PRIVATE -fno-sanitize=thread)
endif()
gradloom_layer(training COLD USES autodiff)
gradloom_layer(runtime USES base LINKS nlohmann_json::nlohmann_json Threads::Threads)
gradloom_layer(comm USES base LINKS Threads::Threads)
gradloom_layer(shard COLD USES passes comm)
gradloom_layer(plan USES ops runtime)
gradloom_layer(data USES base
               LINKS libzip::zip ZLIB::ZLIB JPEG::JPEG PNG::PNG nlohmann_json::nlohmann_json utf8proc::utf8proc
                     Threads::Threads)
set_source_files_properties(data/images/resize.cc PROPERTIES COMPILE_OPTIONS -O3)
gradloom_layer(text/tokenizer USES base LINKS ${PCRE2_LIBRARY} nlohmann_json::nlohmann_json utf8proc::utf8proc)
gradloom_layer(text/jinja COLD USES base LINKS nlohmann_json::nlohmann_json utf8proc::utf8proc)
gradloom_layer(text/samples COLD USES text/tokenizer text/jinja data LINKS nlohmann_json::nlohmann_json ZLIB::ZLIB)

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
gradloom_layer(backends/cuda COLD USES plan passes comm)

gradloom_layer(options USES base LINKS nlohmann_json::nlohmann_json)
gradloom_layer(report COLD USES base LINKS nlohmann_json::nlohmann_json)
# Its tables take far longer to optimise than to run.
target_compile_options(gradloom_options PRIVATE -O0)
gradloom_layer(files COLD USES onnx/import data LINKS ${PCRE2_LIBRARY} nlohmann_json::nlohmann_json)
gradloom_layer(dataset COLD USES files onnx/evidence training text/samples)
gradloom_layer(compile COLD USES passes plan)
gradloom_layer(ranks USES compile shard training backends/cpu/lower backends/cuda)
gradloom_layer(program USES ranks)
gradloom_layer(network COLD USES program dataset)
gradloom_layer(step COLD USES network)
gradloom_layer(train COLD USES step options LINKS nlohmann_json::nlohmann_json)
gradloom_layer(inspect COLD USES train onnx/emit LINKS nlohmann_json::nlohmann_json)
gradloom_layer(api COLD USES inspect LINKS nlohmann_json::nlohmann_json)
set_source_files_properties(api/commands.cc PROPERTIES COMPILE_DEFINITIONS GRADLOOM_VERSION="${PROJECT_VERSION}")

# The library as its users see it: include/gradloom, and no internal header or symbol.
file(GLOB c_api CONFIGURE_DEPENDS c_api/*.cc)
add_library(gradloom SHARED ${c_api})
add_library(gradloom::gradloom ALIAS gradloom)
target_include_directories(gradloom PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(gradloom INTERFACE cxx_std_20)
# Nothing in the library need call what these export.
set(exporting api inspect train ranks dataset files report options base)
list(TRANSFORM exporting PREPEND gradloom_)
target_link_libraries(gradloom PRIVATE ${exporting} dlpack::dlpack)
list(JOIN exporting , whole)
set_property(TARGET gradloom PROPERTY LINK_LIBRARY_OVERRIDE WHOLE_ARCHIVE,${whole})
target_link_options(gradloom PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
if(NOT SKBUILD)  # a wheel holds no links
  set_target_properties(gradloom PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 2)
endif()
