# @mark@. It serves find_package(@library@), in the export's folder or once installed.
#
# Link with @library@::@library@ from C, and with @library@::fortran from Fortran.
set(@library@_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}")
set(@library@_LIBRARY_DIR "${CMAKE_CURRENT_LIST_DIR}")
if(NOT EXISTS "${CMAKE_CURRENT_LIST_DIR}/@library@.h")
  get_filename_component(@library@_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
  get_filename_component(@library@_LIBRARY_DIR "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
endif()

if(NOT TARGET @library@::@library@)
  add_library(@library@::@library@ SHARED IMPORTED)
  set_target_properties(@library@::@library@ PROPERTIES
    IMPORTED_LOCATION "${@library@_LIBRARY_DIR}/lib@library@.so"
    INTERFACE_INCLUDE_DIRECTORIES "${@library@_INCLUDE_DIR}")
endif()

# A module's file belongs to one compiler, so it is built with the program that uses it.
if(CMAKE_Fortran_COMPILER_LOADED AND NOT TARGET @library@::fortran)
  add_library(@library@_fortran STATIC EXCLUDE_FROM_ALL "${@library@_INCLUDE_DIR}/@library@.f90")
  add_library(@library@::fortran ALIAS @library@_fortran)
  set_target_properties(@library@_fortran PROPERTIES
    Fortran_MODULE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/@library@_modules"
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(@library@_fortran PUBLIC "${CMAKE_CURRENT_BINARY_DIR}/@library@_modules")
  target_link_libraries(@library@_fortran PUBLIC @library@::@library@)
endif()
