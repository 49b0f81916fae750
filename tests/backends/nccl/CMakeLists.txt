if(NOT TARGET accel_nccl_double)
  add_test(NAME cuda_without_toolkit COMMAND sh -c "echo 'There is no CUDA toolkit with NCCL.'; exit 77")
  set_tests_properties(cuda_without_toolkit PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

# The tests' own kernels are built unoptimised on the host's side, and for the oldest GPU with PTX for the others.
set(CMAKE_CUDA_FLAGS_RELEASE "")
if(CMAKE_CUDA_ARCHITECTURES MATCHES "^[0-9]+")
  set(CMAKE_CUDA_ARCHITECTURES ${CMAKE_MATCH_0})
endif()

# Host code, compiled once by the host's compiler, for linking with the double or with the real libraries.
function(add_host_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE test_main accel_development)
  target_compile_definitions(${name} PRIVATE ACCEL_WITH_NCCL)
  target_compile_options(${name} PRIVATE -O0)
  target_include_directories(${name} PRIVATE .)
  target_include_directories(${name} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} "${NCCL_INCLUDE_DIR}")
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

function(add_gpu_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE nccl_suite_objects gpu_runner test_main accel_development)
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
endfunction()

file(GLOB suite CONFIGURE_DEPENDS ../../suite/*.cpp)
add_host_objects(nccl_suite_objects ${suite} ranks.cpp adoption_test.cpp capture_test.cpp host_test.cpp nvtx_test.cpp
                 processes_test.cpp)
add_host_objects(gpu_runner runner.cpp)

add_host_objects(proof_objects fault_test.cpp gate_test.cpp step_test.cpp stop_poll_test.cpp units_test.cpp)
target_include_directories(proof_objects PRIVATE ../../support/double)
if(ACCEL_SANITIZE MATCHES thread)
  target_sources(proof_objects PRIVATE wait_test.cpp)
endif()

add_gpu_test(nccl_suite_on_double $<TARGET_OBJECTS:proof_objects>)
accel_use_double(nccl_suite_on_double device_test.cu)

add_gpu_test(nccl_suite_on_gpu device_test.cu)
target_link_libraries(nccl_suite_on_gpu PRIVATE accel::nccl)

add_host_objects(train_by_host train.cpp)
add_executable(train_on_double $<TARGET_OBJECTS:train_by_host>)
accel_use_double(train_on_double)
add_test(NAME cuda_plain_start COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/plain_start.py $<TARGET_FILE:train_on_double>)

# nvcc's object is header-only, and the host's uses accel::compiled. The linker keeps one copy of each function, so the
# copies of both compilers and both modes must mean the same.
add_library(train_by_nvcc OBJECT train.cu)
target_link_libraries(train_by_nvcc PRIVATE accel::nccl)
add_executable(train_host_first $<TARGET_OBJECTS:train_by_host> $<TARGET_OBJECTS:train_by_nvcc>)
add_executable(train_nvcc_first $<TARGET_OBJECTS:train_by_nvcc> $<TARGET_OBJECTS:train_by_host>)
foreach(program train_host_first train_nvcc_first)
  target_link_libraries(${program} PRIVATE accel_development accel::nccl)
  add_test(NAME cuda_${program} COMMAND ${program} both-compilers)
  set_tests_properties(cuda_${program} PROPERTIES ENVIRONMENT "ACCEL_BACKEND=shm;ACCEL_NPROC=2")
endforeach()

if(TARGET gpu_step)
  add_executable(gpu_step_on_double $<TARGET_OBJECTS:gpu_step_objects>)
  accel_use_double(gpu_step_on_double ${PROJECT_SOURCE_DIR}/bench/gpu/kernels.cu)
  add_test(NAME cuda_gpu_step COMMAND gpu_step_on_double --untimed --size 64K --width 9)
  add_executable(gpu_send_on_double $<TARGET_OBJECTS:gpu_send_objects>)
  accel_use_double(gpu_send_on_double)
  add_test(NAME cuda_gpu_send COMMAND gpu_send_on_double --untimed)
endif()
