// Strides, and the fields that describe rows, as a released program may have used them. Add to this file, and never
// change what is in it.
#include <accel/ddp.hpp>

#include <doctest/doctest.h>
#include <support/scratch.hpp>

#include <array>
#include <cstring>
#include <string>
#include <vector>

TEST_CASE("a parameter and a buffer with strides are saved row by row") {
  const test::Scratch folder;
  accel::launch_threads<accel::Shm>(1, [&](accel::ProcessGroup<accel::Shm>& group) {
    std::array<float, 4> weights{1, 3, 2, 4};
    std::array<float, 4> means = weights;
    const accel::Parameter parameter{.name = "weights", .shape = {2, 2}, .data = weights.data(), .strides = {1, 2}};
    const accel::Tensor buffer{.name = "means", .shape = {2, 2}, .data = means.data(), .strides = {1, 2}};
    accel::DataParallel ddp(group, {parameter}, {.buffers = {buffer}});
    accel::save_weights(ddp, folder / "model.safetensors");
  });
  for (const char* name : {"weights", "means"}) {
    const std::string bytes = accel::Safetensors(folder / "model.safetensors").bytes(name);
    std::array<float, 4> saved{};
    REQUIRE(bytes.size() == sizeof saved);
    std::memcpy(saved.data(), bytes.data(), sizeof saved);
    CHECK(saved == std::array<float, 4>{1, 2, 3, 4});
  }
}

TEST_CASE("rows have a width, and padded sequences a stride") {
  const std::vector<int> values(6);
  const std::vector<int> lengths{1, 2};
  CHECK(accel::Rows{values, 3}.width == 3);
  CHECK(accel::Sequences{values, lengths, 3}.stride == 3);
}
