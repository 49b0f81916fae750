# The manual's C++, which is compiled and never linked. tests/torch builds libtorch.cpp.
file(GLOB plain CONFIGURE_DEPENDS *.cpp)
file(GLOB with_nccl CONFIGURE_DEPENDS *_nccl.cpp)
list(FILTER plain EXCLUDE REGEX "(_nccl|/libtorch)\\.cpp$")

add_compile_options(-O0)
add_library(docs_snippets OBJECT ${plain})
target_link_libraries(docs_snippets PRIVATE accel_development)

# A target of its own, so that the other snippets are shown to compile without CUDA.
if(with_nccl AND TARGET accel::nccl)
  add_library(docs_snippets_nccl OBJECT ${with_nccl})
  target_link_libraries(docs_snippets_nccl PRIVATE accel_development accel::nccl)
endif()
