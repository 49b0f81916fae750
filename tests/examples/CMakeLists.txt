accel_add_subdirectories()
