// The CUDA device against the CPU's arithmetic. Runs on the double and on a GPU.
#include <accel/device/buffer.hpp>
#include <accel/device/cuda/kernels.cuh>

#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace cuda_device_test {

using accel::AnyPointer;
using accel::Cuda;
using accel::DataType;

struct Gpu {
  template <class T>
  accel::Buffer<T, Cuda> upload(const std::vector<T>& values) {
    accel::Buffer<T, Cuda> buffer(device, values.size());
    stream.copy(buffer.data(), values.data(), values.size() * sizeof(T));
    return buffer;
  }

  template <class T>
  std::vector<T> download(const accel::Buffer<T, Cuda>& buffer) {
    std::vector<T> values(buffer.size());
    stream.copy(values.data(), buffer.data(), values.size() * sizeof(T));
    accel::cuda::check(cudaStreamSynchronize(stream.get()), "reading a result");
    return values;
  }

  Cuda device{0};
  Cuda::Stream stream = device.make_stream();
};

struct Convert {
  AnyPointer from;
  AnyPointer to;
  std::size_t size;

  ACCEL_HOST_DEVICE Convert operator()(std::size_t /*tile*/) const { return *this; }

  ACCEL_ANY_LANES typename Lanes::Float operator()(Lanes lanes, std::size_t i) const {
    const auto value = lanes.load(from, i);
    lanes.store(to, i, value);
    return value;
  }
};

struct Harmonic {
  ACCEL_HOST_DEVICE double operator()(std::size_t i) const { return 1.0 / static_cast<double>(i + 1); }
};

struct CountVisit {
  int* visits;
  ACCEL_HOST_DEVICE void operator()(std::size_t i) const { ++visits[i]; }
};

template <class From, class To>
void check_conversion(Gpu& gpu, const std::vector<float>& values, std::size_t offset) {
  std::vector<From> input(offset, From(0.0F));
  for (const float value : values) input.emplace_back(value);
  auto from = gpu.upload(input);
  auto to = gpu.upload(std::vector<To>(input.size() + 8, To(7.0F)));
  gpu.stream.for_each_tile(1, Convert{from.data() + offset, to.data() + offset, values.size()});

  std::size_t wrong = 0;
  const auto output = gpu.download(to);
  for (std::size_t i = 0; i < output.size(); ++i) {
    const float expected = i >= offset && i < input.size() ? To(static_cast<float>(input[i])) : To(7.0F);
    const float got = output[i];
    const bool same = accel::detail::bit_cast<std::uint32_t>(got) == accel::detail::bit_cast<std::uint32_t>(expected);
    wrong += same || (std::isnan(got) && std::isnan(expected)) ? 0U : 1U;
  }
  CHECK(wrong == 0);
}

TEST_CASE_FIXTURE(Gpu, "GPU lanes convert as the CPU does, at any alignment, and touch nothing beyond their tile") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  std::vector<float> values{0.0F,     -0.0F,    65504.0F,   65519.0F,       65520.0F,    infinity, -infinity,
                            0x1p-24F, 0x1p-25F, 0x1.8p-24F, 1.00048828125F, 1.00390625F, 3.4e38F,  std::nanf("")};
  for (std::uint64_t i = 0; values.size() < 4101; ++i) {
    values.push_back(
        std::ldexp(static_cast<float>(accel::detail::mix(i) % 200001) - 1e5F, static_cast<int>(i % 50) - 45));
  }
  for (const std::size_t offset : {0U, 1U, 4U}) {
    CAPTURE(offset);
    check_conversion<float, float>(*this, values, offset);
    check_conversion<float, accel::half>(*this, values, offset);
    check_conversion<float, accel::bfloat16>(*this, values, offset);
    check_conversion<accel::half, float>(*this, values, offset);
    check_conversion<accel::bfloat16, float>(*this, values, offset);
  }
}

TEST_CASE_FIXTURE(Gpu, "a tile's sum counts each element once, and has the same bits at any alignment") {
  for (const std::size_t size : {0U, 1U, 8U, 2047U, 2048U, 5003U}) {
    CAPTURE(size);
    std::vector<double> sums;
    double expected = 0;
    for (const std::size_t offset : {0U, 3U}) {
      std::vector<float> values(offset, 1e9F);
      expected = 0;
      for (std::size_t i = 0; i < size; ++i) expected += values.emplace_back(1.0F / static_cast<float>(i % 7 + 1));
      values.push_back(1e9F);
      auto data = upload(values);
      auto sum = upload(std::vector{-1.0});
      stream.reduce_tiles(1, Convert{data.data() + offset, data.data() + offset, size}, sum.data());
      sums.push_back(download(sum)[0]);
    }
    CHECK(sums[0] == doctest::Approx(expected).epsilon(1e-6));
    CHECK(sums[0] == sums[1]);
  }
}

TEST_CASE_FIXTURE(Gpu, "for_each and reduce visit each index once, in one block and in many") {
  for (const std::size_t count : {0U, 1U, 257U, 16384U, 16385U, 70001U}) {
    CAPTURE(count);
    accel::Buffer<int, Cuda> visits(device, count);
    auto sums = upload(std::vector{-1.0, -2.0});
    stream.for_each(count, CountVisit{visits.data()});
    stream.reduce(count, Harmonic{}, sums.data());
    stream.reduce(count, Harmonic{}, sums.data() + 1);

    double expected = 0;
    for (std::size_t i = 0; i < count; ++i) expected += Harmonic{}(i);
    const auto got = download(sums);
    CHECK((download(visits) == std::vector<int>(count, 1)));
    CHECK(got[0] == doctest::Approx(expected).epsilon(1e-12));
    CHECK(got[0] == got[1]);
  }
}

TEST_CASE_FIXTURE(Gpu, "communication outranks computing, and an adopted stream stays its owner's") {
  int compute = 0;
  int communication = 0;
  REQUIRE(cudaStreamGetPriority(stream.get(), &compute) == cudaSuccess);
  REQUIRE(cudaStreamGetPriority(device.make_stream(accel::StreamUse::communication).get(), &communication) ==
          cudaSuccess);
  CHECK(communication < compute);

  accel::Buffer<int, Cuda> visits(device, 2);
  device.adopt(stream.get()).for_each(1, CountVisit{visits.data()});
  CHECK(download(visits) == std::vector{1, 0});
}

TEST_CASE_FIXTURE(Gpu, "an event is done before its first record, and orders one stream after another") {
  Cuda::Event event = device.make_event();
  Cuda::Stream other = device.make_stream();
  accel::Buffer<int, Cuda> visits(device, 1);
  CHECK(event.done());
  stream.wait(event);
  other.for_each(1, CountVisit{visits.data()});
  other.record(event);
  stream.wait(event);
  CHECK(download(visits)[0] == 1);
  CHECK(event.done());
}

TEST_CASE_FIXTURE(Gpu, "running out of GPU memory says how much was asked for, and leaves the GPU usable") {
  CHECK_THROWS_WITH_AS((accel::Buffer<char, Cuda>(device, std::size_t{1} << 44U)),
                       doctest::Contains("GPU 0 is out of memory: 16777216 MiB were asked for"), accel::DeviceError);
  CHECK(download(upload(std::vector{3})) == std::vector{3});
  CHECK_THROWS_WITH_AS(Cuda{99}, doctest::Contains("there is no GPU 99"), accel::DeviceError);
}

}  // namespace cuda_device_test
