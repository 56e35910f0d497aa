# @mark@. The kernels' flags decide their bits, so change them with care.
set(here "${CMAKE_CURRENT_LIST_DIR}")
set(sources
  @sources@)
list(TRANSFORM sources PREPEND "${here}/")

add_library(@library@ SHARED ${sources})
add_library(@library@::@library@ ALIAS @library@)
set_target_properties(@library@ PROPERTIES C_VISIBILITY_PRESET hidden C_EXTENSIONS ON C_STANDARD 11)
target_compile_options(@library@ PRIVATE @flags@ "-Wa,-I${here}")
target_include_directories(@library@ INTERFACE "${here}/..")

find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS C)
target_link_libraries(@library@ PRIVATE Threads::Threads ${CMAKE_DL_LIBS} @libraries@)
if(OpenMP_C_FOUND AND @has_threads@)
  target_link_libraries(@library@ PRIVATE OpenMP::OpenMP_C)
endif()

install(TARGETS @library@ LIBRARY DESTINATION lib)
install(FILES "${here}/../@library@.h" "${here}/../@library@.f90" DESTINATION include)
install(FILES "${here}/../@package@" DESTINATION lib/cmake/@library@)
include("${here}/../@package@")
