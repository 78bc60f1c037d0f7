# The platforms that run the module `cuda`. A program that links neither has no GPU, and says so when asked for one.
set(ESTAFET_NVCC "" CACHE FILEPATH "The CUDA compiler; without one, estafet is built for the CPU alone")
set(ESTAFET_CUDA_ARCHITECTURES 80 90 CACHE STRING "Machine code for these; later GPUs compile the last one's PTX")

# Clang compiles all host code, so nvcc is a plain command here and not one of the project's languages.
function(estafet_compile_cuda target source)
  cmake_path(GET source STEM name)
  cmake_path(ABSOLUTE_PATH source)
  set(object ${CMAKE_BINARY_DIR}/cuda/${name}.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${ESTAFET_NVCC} -ccbin ${ESTAFET_HOST_GXX} -std=c++20 -O2 -DNDEBUG
            --expt-relaxed-constexpr -Xcompiler -fPIC -I${PROJECT_SOURCE_DIR}/src -isystem ${CUTLASS_INCLUDE_DIR} ${ARGN}
            -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source}
    DEPFILE ${object}.d
    COMMENT "Building CUDA object ${name}")
  add_custom_target(${target}_${name} DEPENDS ${object})
  add_dependencies(${target} ${target}_${name})
  target_link_libraries(${target} INTERFACE ${object})
endfunction()

# A source for each table of kernels, which is that table behind a platform's way to add a kernel.
function(estafet_kernel_sources variable platform extension)
  file(GLOB tables CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src src/cuda/kernels/tables/*-inl.h)
  set(sources)
  foreach(table ${tables})
    string(REGEX REPLACE ".*/(.*)-inl.h" "${CMAKE_BINARY_DIR}/cuda/\\1_kernels.${extension}" source ${table})
    file(CONFIGURE OUTPUT ${source} CONTENT "#include \"${platform}/add_kernel-inl.h\"\n#include \"${table}\"\n")
    list(APPEND sources ${source})
  endforeach()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

find_path(CUTLASS_INCLUDE_DIR cutlass/cutlass.h REQUIRED)

# Linking it gives a program NVIDIA's platform, if there is a compiler for that.
add_library(estafet_gpu_platform INTERFACE)
if(ESTAFET_NVCC)
  find_program(ESTAFET_HOST_GXX ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++ REQUIRED)
  cmake_path(GET ESTAFET_NVCC PARENT_PATH nvcc_folder)
  file(REAL_PATH ${ESTAFET_NVCC} real_nvcc)
  cmake_path(GET real_nvcc PARENT_PATH real_folder)
  set(toolkit ${nvcc_folder}/.. ${nvcc_folder}/../targets/x86_64-linux ${nvcc_folder}/../targets/sbsa-linux
              ${real_folder}/..)
  find_path(cudart_headers cuda_runtime_api.h HINTS ${toolkit} PATH_SUFFIXES include NO_CACHE NO_CMAKE_PATH REQUIRED)
  find_library(cudart_library cudart_static HINTS ${toolkit} PATH_SUFFIXES lib64 lib NO_CACHE NO_CMAKE_PATH REQUIRED)

  add_library(estafet_nvidia OBJECT src/cuda/nvidia/platform.cc)
  set_target_properties(estafet_nvidia PROPERTIES UNITY_BUILD OFF)
  target_include_directories(estafet_nvidia SYSTEM PRIVATE ${cudart_headers})
  target_link_libraries(estafet_nvidia PRIVATE estafet_cuda)
  target_link_libraries(estafet_gpu_platform INTERFACE $<TARGET_OBJECTS:estafet_nvidia>)
  add_dependencies(estafet_gpu_platform estafet_nvidia)

  set(targets ${ESTAFET_CUDA_ARCHITECTURES})
  list(GET targets -1 newest)
  list(TRANSFORM targets REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0")
  estafet_kernel_sources(kernel_sources cuda/nvidia cu)
  # As on the host, a multiplication and an addition are fused only where the source says so.
  foreach(source ${kernel_sources})
    estafet_compile_cuda(estafet_gpu_platform ${source} -fmad=false ${targets}
                         -gencode=arch=compute_${newest},code=compute_${newest})
  endforeach()
  estafet_compile_cuda(estafet_gpu_platform src/cuda/nvidia/hopper_product.cu -gencode=arch=compute_90a,code=sm_90a)
  target_link_libraries(estafet_gpu_platform INTERFACE ${cudart_library} estafet_base ${CMAKE_DL_LIBS} rt)
endif()

if(NOT ESTAFET_TESTS)
  return()
endif()

find_package(Boost CONFIG REQUIRED COMPONENTS context)
file(GLOB sources CONFIGURE_DEPENDS tests/emulator/*.cpp)
estafet_kernel_sources(kernel_sources emulator cpp)
set_source_files_properties(${kernel_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(estafet_emulator OBJECT ${sources} ${kernel_sources})
target_include_directories(estafet_emulator PUBLIC tests)
target_link_libraries(estafet_emulator PUBLIC estafet_cuda Boost::context)
# Sanitizers cannot follow its fibers. Like nvcc, it must not assume that the kernels keep one type in shared memory.
target_compile_options(estafet_emulator PRIVATE -O2 -fno-sanitize=all -fno-strict-aliasing)

add_executable(estafet-emulated src/main.cpp)
target_link_libraries(estafet-emulated PRIVATE estafet_cli estafet_emulator)

# tests/unit/cuda runs on any platform: here on the emulator, with the tests of that, and as gpu_test on a GPU.
target_sources(cuda_test PRIVATE tests/emulator/tests/emulator_test.cpp tests/emulator/tests/coverage_test.cpp)
target_link_libraries(cuda_test PRIVATE estafet_emulator)
if(ESTAFET_NVCC)
  add_executable(fragments_test tests/emulator/tests/fragments_test.cpp)
  target_include_directories(fragments_test PRIVATE src tests)
  target_include_directories(fragments_test SYSTEM PRIVATE ${cudart_headers} ${cudart_headers}/cccl)
  target_link_libraries(fragments_test PRIVATE GTest::gtest_main)
  add_test(NAME fragments COMMAND fragments_test --gtest_brief=1)

  estafet_sources(sources tests/unit/cuda)
  add_executable(gpu_test EXCLUDE_FROM_ALL ${sources})
  target_include_directories(gpu_test PRIVATE tests/unit)
  target_link_libraries(gpu_test PRIVATE estafet_cuda estafet_gpu_platform GTest::gmock GTest::gmock_main)
  set_target_properties(gpu_test PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
