cmake_minimum_required(VERSION 3.18)
project(wherry LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(-Wall -fwrapv)
include_directories(native)

option(WHERRY_EMULATE "Also build the AVX-512 bf16 kernels on narrower instructions, for tests" OFF)
set(WHERRY_KERNELS "" CACHE STRING "The instruction sets to build, if not all, such as avx2")
set(WHERRY_SANITIZE "" CACHE STRING "What to pass to -fsanitize, such as thread")

if(WHERRY_SANITIZE)
  set(sanitize -O1 -g1 -fno-omit-frame-pointer -fsanitize=${WHERRY_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${WHERRY_SANITIZE})
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB runtime_sources CONFIGURE_DEPENDS native/runtime/*.cpp native/dispatch/*.cpp native/bindings/*.cpp)
pybind11_add_module(_native NO_EXTRAS ${runtime_sources})
target_compile_options(_native PRIVATE -O2 -fno-strict-aliasing ${sanitize})
target_link_libraries(_native PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS _native DESTINATION wherry)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(GLOB formula_sources CONFIGURE_DEPENDS src/wherry/_formulas/*.py)
add_custom_command(
  OUTPUT ${generated}/stamp
  BYPRODUCTS ${generated}/formulas.h ${generated}/loops.cpp
  COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/print_formulas.py ${generated}
  COMMAND ${CMAKE_COMMAND} -E touch ${generated}/stamp
  DEPENDS print_formulas.py ${formula_sources})
add_custom_target(formulas DEPENDS ${generated}/stamp)

file(GLOB kernel_sources CONFIGURE_DEPENDS native/cpu/*.cpp)

# One library for each instruction set, all from the same source. wherry/cpu.py opens one of them.
function(add_kernels name lanes)
  if(WHERRY_KERNELS AND NOT name IN_LIST WHERRY_KERNELS)
    return()
  endif()
  set(target kernels_${name})
  add_library(${target} MODULE ${kernel_sources} ${generated}/loops.cpp)
  add_dependencies(${target} formulas)
  set_target_properties(${target} PROPERTIES PREFIX "_" SUFFIX ".so")
  target_include_directories(${target} PRIVATE ${generated})
  target_compile_options(${target} PRIVATE -O3 -fno-math-errno -fno-trapping-math -ffp-contract=fast -Wno-psabi -Wno-tautological-compare
                                           -DWHERRY_LANES=${lanes} ${ARGN} ${sanitize})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # These passes turn a formula's selects into branches, and the loop is then not vectorised.
    target_compile_options(${target} PRIVATE -fno-thread-jumps -fno-tree-sink -fno-tree-pre -fno-tree-partial-pre)
  endif()
  if(NOT APPLE)
    target_link_options(${target} PRIVATE -Wl,-Bsymbolic)
  endif()
  install(TARGETS ${target} DESTINATION wherry)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
  add_kernels(baseline 4)
  add_kernels(avx2 8 ${avx2})
  add_kernels(avx512 16 ${avx512})
  add_kernels(avx512_bf16 16 ${avx512} -mavx512bf16 -mavx512vnni -DWHERRY_PAIRS)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_kernels(neon 4)
else()
  add_kernels(baseline 4)
endif()

if(WHERRY_EMULATE)
  add_kernels(emulated 16 -O1 -DWHERRY_PAIRS)
endif()
