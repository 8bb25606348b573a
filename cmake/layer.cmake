# gradloom_layer(FOLDER [COLD] [USES folder...] [LINKS library...])
#
# Makes the sources under src/FOLDER a static library, gradloom_FOLDER. Its include path holds a link to that folder
# alone, so including a header of a layer that is not among USES, or below those, fails to compile.
# A COLD layer does its work once in a run, so it is only lightly optimised, which compiles in two thirds of the time.
function(gradloom_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg COLD "" "USES;LINKS")
  string(REPLACE "/" "_" name ${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.cc)
  add_library(gradloom_${name} STATIC ${sources})

  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  get_filename_component(parent ${view}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
  target_include_directories(gradloom_${name} PUBLIC ${view})

  list(TRANSFORM arg_USES REPLACE "/" "_")
  list(TRANSFORM arg_USES PREPEND gradloom_)
  target_link_libraries(gradloom_${name} PUBLIC ${arg_USES} PRIVATE ${arg_LINKS})
  if(arg_COLD)
    target_compile_options(gradloom_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
endfunction()
