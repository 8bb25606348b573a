add_executable(gradloom_cli arguments.cc commands.cc log.cc main.cc plan_report.cc progress_bar.cc terminal.cc)
set_target_properties(gradloom_cli PROPERTIES OUTPUT_NAME gradloom)
target_link_libraries(gradloom_cli PRIVATE gradloom CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
