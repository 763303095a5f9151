# The CPU back end, with its kernels compiled once per instruction set.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(instruction_sets sse2 avx2 avx512)
  set(avx2_flags -mavx2 -mf16c -mfma)
  set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(instruction_sets neon)
else()
  set(CPU_ABSENT "there are no kernels for ${CMAKE_SYSTEM_PROCESSOR}")
  return()
endif()

find_package(Threads REQUIRED)
add_library(cpu_backend STATIC
  csrc/cpu/backend.cpp csrc/cpu/instruction_sets.cpp csrc/cpu/threads.cpp)
target_link_libraries(cpu_backend PUBLIC core Threads::Threads ${CMAKE_DL_LIBS})

foreach(name IN LISTS instruction_sets)
  add_library(kernels_${name} OBJECT csrc/cpu/kernels.cpp)
  target_compile_definitions(kernels_${name} PRIVATE PT_ISA=${name})
  # Without trapping math the compiler may turn a choice between floats into a vector blend.
  target_compile_options(kernels_${name} PRIVATE ${${name}_flags} -fno-trapping-math)
  target_sources(cpu_backend PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endforeach()
