file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(gradloom_cli ${sources})
# The parser is a large header, and runs once.
set_source_files_properties(arguments.cc data_options.cc learning_options.cc PROPERTIES COMPILE_OPTIONS -O0)
set_target_properties(gradloom_cli PROPERTIES OUTPUT_NAME gradloom)
target_link_libraries(gradloom_cli PRIVATE gradloom CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
