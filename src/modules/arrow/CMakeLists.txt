# Tables, as a module that is loaded when one is opened, so that the library needs no Arrow.
find_package(Arrow REQUIRED)
find_package(Parquet REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(gradloom_arrow MODULE ${sources})
target_link_libraries(gradloom_arrow PRIVATE gradloom_data Arrow::arrow_shared Parquet::parquet_shared
                                             nlohmann_json::nlohmann_json)
set_target_properties(gradloom_arrow PROPERTIES PREFIX "" OUTPUT_NAME gradloom-arrow
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/gradloom)
