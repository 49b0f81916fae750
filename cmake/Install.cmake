# The package holds no binary, and is the same on every machine. Every target but accel::accel is made by
# find_package in the user's own build, for that build's compiler, toolkit and GPUs, by the files that make them here.

include(CMakePackageConfigHelpers)

install(DIRECTORY include/accel DESTINATION include)
install(DIRECTORY src DESTINATION share/accel)
install(TARGETS accel EXPORT accelTargets INCLUDES DESTINATION include)
install(EXPORT accelTargets NAMESPACE accel:: DESTINATION share/cmake/accel)

# A program written for one release works with every later one.
write_basic_package_version_file(accelConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/accelConfig.cmake ${PROJECT_BINARY_DIR}/accelConfigVersion.cmake cmake/Nccl.cmake
              cmake/CudaLibrary.cmake cmake/Compiled.cmake cmake/Gloo.cmake cmake/Torch.cmake cmake/OptionalPart.cmake
        DESTINATION share/cmake/accel)

configure_file(cmake/accel.pc.in accel.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/accel.pc DESTINATION share/pkgconfig)
install(FILES LICENSE DESTINATION share/doc/accel)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME accel-${PROJECT_VERSION})
  set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};accel;Unspecified;/")  # Not the programs of bench/.
  include(CPack)
endif()
