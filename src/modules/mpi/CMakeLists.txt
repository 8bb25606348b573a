# Ranks as processes, in a module that is loaded under a launcher, so that the library needs no MPI.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(gradloom_mpi MODULE ${sources})
target_link_libraries(gradloom_mpi PRIVATE gradloom_comm MPI::MPI_C)
target_compile_definitions(gradloom_mpi PRIVATE MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
set_target_properties(gradloom_mpi PROPERTIES PREFIX "" OUTPUT_NAME gradloom-mpi
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/gradloom)
