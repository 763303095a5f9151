# The CUDA module. Its runtime is static and opens the driver on first use, so the module loads on
# a machine that has none.
if(PYTEST_TORCH_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
endif()
decide_module(CUDA nvcc "${CMAKE_CUDA_COMPILER}")
if(CUDA_ABSENT)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code for X.0 runs on all of X.*. The PTX of the newest serves what comes after it.
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE listed
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" known "${listed}")
  list(FILTER known INCLUDE REGEX "^(75|[89]0|[0-9][0-9]0)$")
  list(SORT known COMPARE NATURAL)
  list(POP_BACK known newest)
  list(TRANSFORM known APPEND -real)
  set(CMAKE_CUDA_ARCHITECTURES ${known} ${newest})
endif()
enable_language(CUDA)

add_library(cuda_launcher STATIC csrc/cuda/launcher.cu)
set_target_properties(cuda_launcher PROPERTIES
  CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
target_compile_options(cuda_launcher PRIVATE
  --fmad=false --expt-relaxed-constexpr --threads=0 -Xfatbin=-compress-all
  -Xcompiler=-ffp-contract=off)
target_link_libraries(cuda_launcher PUBLIC core)
add_extension(cuda cuda_launcher)
