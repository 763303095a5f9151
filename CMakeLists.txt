cmake_minimum_required(VERSION 3.24)
project(pytest_torch LANGUAGES CXX)

set(PYTEST_TORCH_CUDA AUTO CACHE STRING "Build the CUDA module: AUTO, ON or OFF")
set(PYTEST_TORCH_XPU AUTO CACHE STRING "Build the XPU module: AUTO, ON or OFF")
option(PYTEST_TORCH_REPLAY "Build only the tests' stand-alone runner of the CPU kernels" OFF)
option(PYTEST_TORCH_SANITIZE "Build with ASan and UBSan" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(NATIVE_DIR pytest_torch/_native)

include_directories(csrc)
# The screens' error bounds assume that every operation is rounded by itself.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-Wall;-Wextra>")
if(PYTEST_TORCH_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=address,undefined)
endif()

add_library(core STATIC csrc/core/layout.cpp)
include(cmake/cpu.cmake)

if(PYTEST_TORCH_REPLAY)
  add_executable(replay tests/kernels/replay.cpp)
  # In place of torch's copy of OpenMP, which the kernels look up at run time.
  target_link_libraries(replay PRIVATE cpu_backend -Wl,--no-as-needed gomp)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

function(add_extension name)
  pybind11_add_module(_${name} NO_EXTRAS csrc/bindings/${name}.cpp)
  target_link_libraries(_${name} PRIVATE ${ARGN})
  install(TARGETS _${name} DESTINATION ${NATIVE_DIR})
endfunction()

# Sets <BACKEND>_ABSENT to the reason for leaving a GPU module out, or to nothing.
function(decide_module backend compiler_name compiler)
  string(TOUPPER "${PYTEST_TORCH_${backend}}" choice)
  set(reason "")
  if(NOT choice)
    set(reason "built with PYTEST_TORCH_${backend}=OFF")
  elseif(NOT compiler AND choice STREQUAL "AUTO")
    set(reason "${compiler_name} was not found when the package was built")
  elseif(NOT compiler)
    message(FATAL_ERROR "PYTEST_TORCH_${backend} is ON, but ${compiler_name} was not found")
  endif()
  set(${backend}_ABSENT "${reason}" PARENT_SCOPE)
endfunction()

if(NOT CPU_ABSENT)
  add_extension(cpu cpu_backend)
endif()
include(cmake/cuda.cmake)
include(cmake/xpu.cmake)

file(CONFIGURE OUTPUT absent.json CONTENT
     [[{"cpu": "${CPU_ABSENT}", "cuda": "${CUDA_ABSENT}", "xpu": "${XPU_ABSENT}"}]])
install(FILES ${CMAKE_BINARY_DIR}/absent.json DESTINATION ${NATIVE_DIR})
