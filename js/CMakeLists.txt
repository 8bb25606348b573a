# The JavaScript package. It is one script with the WebAssembly inside, so that a page needs no server.
set(package ${PROJECT_BINARY_DIR}/package)
add_executable(gradloom_js $<TARGET_OBJECTS:gradloom_runtime_api>)
target_link_libraries(gradloom_js PRIVATE gradloom_loom)
set_target_properties(gradloom_js PROPERTIES OUTPUT_NAME index RUNTIME_OUTPUT_DIRECTORY ${package} LINKER_LANGUAGE CXX
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/runtime.js)

file(READ ${PROJECT_SOURCE_DIR}/include/gradloom/runtime.h header)
string(REGEX MATCHALL " gradloom_runtime_[a-z_]+\\(" exports "${header}")
list(TRANSFORM exports REPLACE " (.*)\\(" "_\\1")
list(JOIN exports , exports)
target_link_options(gradloom_js PRIVATE --no-entry -sMODULARIZE -sEXPORT_NAME=createCore -sSINGLE_FILE -sALLOW_TABLE_GROWTH
                    -sEXPORTED_FUNCTIONS=_malloc,_free,${exports}
                    -sEXPORTED_RUNTIME_METHODS=HEAPU8,FS,UTF8ToString,addFunction,removeFunction
                    --extern-post-js=${CMAKE_CURRENT_SOURCE_DIR}/runtime.js)
configure_file(package.json.in ${package}/package.json @ONLY)
configure_file(index.d.ts ${package}/index.d.ts COPYONLY)
configure_file(${PROJECT_SOURCE_DIR}/LICENSE ${package}/LICENSE COPYONLY)
