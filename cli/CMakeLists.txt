find_package(tomlplusplus REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(gradloom_cli ${sources})
# All of it runs once, and the parsers are large headers.
target_compile_options(gradloom_cli PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(arguments.cc config.cc PROPERTIES COMPILE_OPTIONS -O0)
set_target_properties(gradloom_cli PROPERTIES OUTPUT_NAME gradloom)
add_dependencies(gradloom_cli gradloom_runtime_cli gradloom_small)
target_link_libraries(gradloom_cli PRIVATE gradloom absl::crc32c CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
                      protobuf::libprotobuf tomlplusplus::tomlplusplus)
