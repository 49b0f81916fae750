// The AVX2 code against the portable code, bit for bit. Skipped on a processor without AVX2.
#include <accel/core/random.hpp>
#include <accel/detail/comm/shm/combine.hpp>
#include <accel/detail/device/cpu/tiles.hpp>

#include <doctest/doctest.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

namespace test::simd {

using accel::AnyPointer;
using accel::DataType;
using accel::ReduceOp;
using accel::detail::Simd;
using Bytes = std::vector<std::byte>;

bool lacks_avx2() { return accel::detail::best_simd() != Simd::avx2; }

struct Convert {
  AnyPointer from, to;
  std::size_t size;

  template <class Lanes>
  void operator()(Lanes lanes, std::size_t i) const {
    lanes.store(to, i, lanes.load(from, i));
  }
};

/// Uses every operation that lanes have, and returns a term of a sum.
struct Arithmetic {
  AnyPointer from, to;
  std::size_t size;

  template <class Lanes>
  auto operator()(Lanes lanes, std::size_t i) const {
    const auto x = lanes.load(from, i);
    lanes.store(to, i, (x * 0.1F - 0.3F) / ((x * x).sqrt() + 1e-3F));
    return x * x;
  }
};

/// What a tile stores and what it sums. The output is longer than the tile, to show a store past its end.
template <class Tile>
std::pair<Bytes, double> run(Simd simd, AnyPointer from, DataType to, std::size_t size) {
  Bytes out((size + 8) * size_of(to), std::byte{0x55});
  const double sum = accel::detail::run_tile(simd, Tile{from, {out.data(), to}, size});
  return {out, sum};
}

/// Any bits for integers. Numbers from -2 to 2 otherwise, as which NaN wins a sum is up to the compiler.
Bytes random_elements(DataType type, std::size_t count, std::uint64_t seed) {
  const accel::KeyedRandom random({.seed = seed});
  Bytes bytes(count * size_of(type));
  for (std::size_t i = 0; i < count; ++i) {
    const auto put = [&](auto value) { std::memcpy(&bytes[i * size_of(type)], &value, size_of(type)); };
    const float number = random.uniform(i) * 4 - 2;
    switch (type) {
      case DataType::f32: put(number); break;
      case DataType::f64: put(number / 3.0); break;
      case DataType::f16: put(accel::half(number)); break;
      case DataType::bf16: put(accel::bfloat16(number)); break;
      default: put(random.bits(i));
    }
  }
  return bytes;
}

/// Reduces `inputs` from and into odd addresses, and returns the result followed by its copy.
Bytes combined(Simd simd, DataType type, ReduceOp op, std::vector<Bytes> inputs) {
  const std::size_t bytes = inputs[0].size();
  std::vector<const std::byte*> sources;
  sources.reserve(inputs.size());
  for (Bytes& input : inputs) sources.push_back(&*input.insert(input.begin(), std::byte{}) + 1);
  Bytes out(1 + 2 * bytes);
  accel::detail::combine(simd, type, op, {sources, out.data() + 1, out.data() + 1 + bytes, bytes / size_of(type)});
  return {out.begin() + 1, out.end()};
}

TEST_CASE("AVX2 converts like the portable code" * doctest::skip(lacks_avx2())) {
  std::vector<std::uint16_t> narrow;
  std::vector<std::uint32_t> wide;
  for (std::uint32_t upper = 0; upper <= 0xFFFF; ++upper) {
    narrow.push_back(static_cast<std::uint16_t>(upper));
    for (const std::uint32_t lower : {0x0000U, 0x0001U, 0x1000U, 0x3000U, 0x7FFFU, 0x8000U, 0x8001U, 0xFFFFU}) {
      wide.push_back(upper << 16U | lower);
    }
  }
  for (const DataType type : {DataType::f16, DataType::bf16}) {
    const auto widen = [&](Simd simd) { return run<Convert>(simd, {narrow.data(), type}, DataType::f32, 65536); };
    const auto round = [&](Simd simd) { return run<Convert>(simd, {wide.data(), DataType::f32}, type, wide.size()); };
    CHECK((widen(Simd::avx2) == widen(Simd::portable)));
    CHECK((round(Simd::avx2) == round(Simd::portable)));
  }
}

TEST_CASE("AVX2 computes a tile like the portable code, with any tail" * doctest::skip(lacks_avx2())) {
  for (const DataType type : {DataType::f32, DataType::f16, DataType::bf16}) {
    for (std::size_t size = 0; size <= 41; ++size) {
      INFO(size, " x ", name_of(type));
      Bytes input = random_elements(type, size + 8, size);
      const auto with = [&](Simd simd) { return run<Arithmetic>(simd, {input.data(), type}, type, size); };
      CHECK((with(Simd::avx2) == with(Simd::portable)));
      CHECK(with(Simd::avx2).first[size * size_of(type)] == std::byte{0x55});
    }
  }
}

TEST_CASE("AVX2 reduces every type like the portable code" * doctest::skip(lacks_avx2())) {
  using enum DataType;
  for (const DataType type : {f32, f64, f16, bf16, i32, i64, u8}) {
    for (const ReduceOp op : {ReduceOp::sum, ReduceOp::mean, ReduceOp::min, ReduceOp::max, ReduceOp::product}) {
      if (op == ReduceOp::mean && accel::detail::is_integer(type)) continue;
      std::vector<Bytes> inputs{random_elements(type, 77, 0)};
      while (inputs.size() < 5) {
        inputs.push_back(random_elements(type, 77, inputs.size()));
        INFO(name_of(op), " of ", inputs.size(), " arrays of ", name_of(type));
        CHECK((combined(Simd::avx2, type, op, inputs) == combined(Simd::portable, type, op, inputs)));
      }
    }
  }
}

TEST_CASE("a NaN on any rank wins a min or max, on either path") {
  for (const Simd simd : {Simd::portable, accel::detail::best_simd()}) {
    for (const ReduceOp op : {ReduceOp::min, ReduceOp::max}) {
      for (std::size_t rank = 0; rank < 3; ++rank) {
        std::vector<Bytes> inputs(3, random_elements(DataType::f32, 11, 0));
        inputs[rank].assign(inputs[rank].size(), std::byte{0xFF});
        CHECK((combined(simd, DataType::f32, op, inputs) == Bytes(2 * inputs[0].size(), std::byte{0xFF})));
      }
    }
  }
}

TEST_CASE("AVX2 reduces every 16-bit value, finite or not, like the portable code" * doctest::skip(lacks_avx2())) {
  std::vector<std::uint16_t> every(65536);
  for (std::size_t i = 0; i < every.size(); ++i) every[i] = static_cast<std::uint16_t>(i);
  const auto all = std::as_bytes(std::span(every));
  for (const DataType type : {DataType::f16, DataType::bf16}) {
    const std::vector inputs{random_elements(type, every.size(), 1), Bytes(all.begin(), all.end())};
    for (const ReduceOp op : {ReduceOp::sum, ReduceOp::mean, ReduceOp::min, ReduceOp::max, ReduceOp::product}) {
      INFO(name_of(op), " of ", name_of(type));
      CHECK((combined(Simd::avx2, type, op, inputs) == combined(Simd::portable, type, op, inputs)));
    }
  }
}

}  // namespace test::simd
