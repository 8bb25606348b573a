# The rarer image formats, as a module that is loaded when one is met, so that the library needs none of these.
find_package(GIF 5.1 REQUIRED)
find_package(TIFF 4.5 MODULE REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(Leptonica REQUIRED IMPORTED_TARGET lept)
pkg_check_modules(WebP REQUIRED IMPORTED_TARGET libwebp libwebpdemux)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(gradloom_images MODULE ${sources})
target_link_libraries(gradloom_images PRIVATE gradloom_data GIF::GIF TIFF::TIFF PkgConfig::Leptonica PkgConfig::WebP)
set_target_properties(gradloom_images PROPERTIES PREFIX "" OUTPUT_NAME gradloom-images
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/gradloom)
