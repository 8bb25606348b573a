gradloom_layer(base LINKS ${CMAKE_DL_LIBS})
target_include_directories(gradloom_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(gradloom_base PUBLIC fmt::fmt)

gradloom_layer(ir USES base)
gradloom_layer(ops USES ir)
gradloom_layer(reference USES ops)
gradloom_layer(autodiff USES ops)
gradloom_layer(passes USES reference)
gradloom_layer(onnx USES passes LINKS ONNX::onnx protobuf::libprotobuf nlohmann_json::nlohmann_json)
set_source_files_properties(onnx/proto/data_file.cc PROPERTIES INCLUDE_DIRECTORIES ${XXHASH_INCLUDE_DIR})
if(CMAKE_CXX_FLAGS_RELEASE MATCHES -fsanitize=thread)
  # Protobuf would add a field to each message, which the installed libraries do not have.
  file(GLOB proto_sources onnx/proto/*.cc)
  set_source_files_properties(${proto_sources} PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
endif()
gradloom_layer(training USES autodiff)
gradloom_layer(runtime USES base LINKS nlohmann_json::nlohmann_json Threads::Threads)
gradloom_layer(comm USES base LINKS Threads::Threads)
gradloom_layer(shard USES passes comm)
gradloom_layer(plan USES ops runtime)
gradloom_layer(data USES base
               LINKS libzip::zip ZLIB::ZLIB JPEG::JPEG PNG::PNG nlohmann_json::nlohmann_json utf8proc::utf8proc
                     Threads::Threads)
set_source_files_properties(data/images/resize.cc PROPERTIES COMPILE_OPTIONS -O3)

gradloom_layer(backends/cpu/kernels USES base LINKS hwy::hwy Threads::Threads)
# Contraction would let the same source round differently from one loop to the next. Kernels ask for fused
# multiply-adds by name.
target_compile_options(gradloom_backends_cpu_kernels PRIVATE -O3 -ffp-contract=off -fno-math-errno)
if(CMAKE_CXX_FLAGS_RELEASE MATCHES -fsanitize)
  # These checks put every vector in memory, and an unrolled kernel then takes minutes to compile.
  target_compile_options(gradloom_backends_cpu_kernels PRIVATE -O1 -fno-sanitize-address-use-after-scope
                         -fno-sanitize=alignment,null,object-size,pointer-overflow,vptr)
endif()
gradloom_layer(backends/cpu/lower USES plan backends/cpu/kernels)
gradloom_layer(backends/cuda USES plan passes comm)

gradloom_layer(options USES base LINKS nlohmann_json::nlohmann_json)
gradloom_layer(report USES base LINKS nlohmann_json::nlohmann_json)
gradloom_layer(session USES options onnx training shard backends/cpu/lower backends/cuda data LINKS nlohmann_json::nlohmann_json)
set_source_files_properties(session/commands.cc PROPERTIES COMPILE_DEFINITIONS GRADLOOM_VERSION="${PROJECT_VERSION}")

# The library as its users see it: include/gradloom, and no internal header or symbol.
file(GLOB c_api CONFIGURE_DEPENDS c_api/*.cc)
add_library(gradloom SHARED ${c_api})
add_library(gradloom::gradloom ALIAS gradloom)
target_include_directories(gradloom PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(gradloom INTERFACE cxx_std_20)
target_link_libraries(gradloom PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,gradloom_session> $<LINK_LIBRARY:WHOLE_ARCHIVE,gradloom_report> dlpack::dlpack fmt::fmt)
target_link_options(gradloom PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
if(NOT SKBUILD)  # a wheel holds no links
  set_target_properties(gradloom PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 2)
endif()
