# What is installed. Every path is relative to the prefix, so the result can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS gradloom EXPORT gradloom LIBRARY DESTINATION lib)
install(TARGETS gradloom_cli DESTINATION bin)
# The same path serves the build folder. CMake's own would have an empty entry, which means the working folder.
set_target_properties(gradloom_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib BUILD_WITH_INSTALL_RPATH ON)
if(GRADLOOM_ARROW)
  install(TARGETS gradloom_arrow DESTINATION lib/gradloom)
endif()
if(GRADLOOM_CUDA)
  install(TARGETS gradloom_cuda DESTINATION lib/gradloom)
endif()
if(TARGET gradloom_mpi)
  install(TARGETS gradloom_mpi DESTINATION lib/gradloom)
endif()
install(DIRECTORY include/gradloom DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/gradloom)

install(EXPORT gradloom FILE gradloom-config.cmake NAMESPACE gradloom:: DESTINATION lib/cmake/gradloom)
write_basic_package_version_file(gradloom-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/gradloom-config-version.cmake DESTINATION lib/cmake/gradloom)
configure_file(cmake/gradloom.pc.in gradloom.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gradloom.pc DESTINATION lib/pkgconfig)
