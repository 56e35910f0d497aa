# @mark@. It builds each library in this folder again, and needs no Python.
cmake_minimum_required(VERSION 3.18)
project(exported_kernels C)

file(GLOB libraries "${CMAKE_CURRENT_LIST_DIR}/*_src/library.cmake")
foreach(library IN LISTS libraries)
  include("${library}")
endforeach()
