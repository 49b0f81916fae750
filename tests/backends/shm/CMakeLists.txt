accel_add_suite(shm_suite ${CMAKE_CURRENT_SOURCE_DIR} checkpoint_files.cpp checkpoint_folders.cpp scattered.cpp shared_buffers.cpp stop_request.cpp)
