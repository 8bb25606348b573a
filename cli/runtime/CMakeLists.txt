file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(gradloom_runtime_cli ${sources})
set_target_properties(gradloom_runtime_cli PROPERTIES OUTPUT_NAME gradloom-runtime)
target_link_libraries(gradloom_runtime_cli PRIVATE gradloom_loom nlohmann_json::nlohmann_json)
