# The XPU module. CMake has one C++ compiler per project, so icpx is called by hand.
if(PYTEST_TORCH_XPU)
  find_program(PYTEST_TORCH_ICPX icpx)
endif()
decide_module(XPU icpx "${PYTEST_TORCH_ICPX}")
if(XPU_ABSENT)
  return()
endif()

set(module ${CMAKE_BINARY_DIR}/_xpu.${Python_SOABI}.so)
set(sources csrc/bindings/xpu.cpp csrc/xpu/launcher.cpp csrc/core/layout.cpp)
file(GLOB headers CONFIGURE_DEPENDS csrc/bindings/*.h csrc/core/*.h csrc/gpu/*.h)
set(includes ${pybind11_INCLUDE_DIR} ${Python_INCLUDE_DIRS})
list(TRANSFORM includes PREPEND -isystem)

# icpx defaults to fast math. One image per kernel keeps those that use float64 away from devices
# that have none.
add_custom_command(
  OUTPUT ${module}
  COMMAND ${PYTEST_TORCH_ICPX} -fsycl -fsycl-device-code-split=per_kernel -std=c++17 -O2
          -fp-model=precise -ffp-contract=off -Wno-overriding-option -fno-math-errno
          -no-ftz -fPIC -shared -static-intel
          -fvisibility=hidden -Icsrc ${includes} ${sources} -o ${module}
  DEPENDS ${sources} ${headers}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)
add_custom_target(_xpu ALL DEPENDS ${module})
install(PROGRAMS ${module} DESTINATION ${NATIVE_DIR})
