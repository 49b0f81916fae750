#include <doctest/doctest.h>

#include <cmath>
#include <vector>

#include "cpu/exponential.hpp"
#include "cpu/gemm.hpp"
#include "cpu/linear.hpp"
#include "small_task.hpp"

namespace seq2seq::test {
namespace {

struct RandomMatrix {
  /// About `filled` of its elements are not zero.
  RandomMatrix(int height, int width, std::uint64_t site, float filled = 1)
      : rows(height), columns(width), values(static_cast<std::size_t>(height * width)) {
    const accel::KeyedRandom random({.site = site});
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = random.uniform(2 * i) < filled ? random.uniform(2 * i + 1) - 0.5F : 0;
  }
  operator cpu::Floats() { return {values.data(), rows, columns, columns}; }

  int rows, columns;
  std::vector<float> values;
};

TEST_CASE("a product in tiles is the whole product") {
  constexpr int rows = 125, columns = 70, depth = 135;  // Each a little more than a tile.
  for (const auto& [flip_a, flip_b] : {std::pair{false, false}, {false, true}, {true, false}}) {
    RandomMatrix a(flip_a ? depth : rows, flip_a ? rows : depth, 1),
        b(flip_b ? columns : depth, flip_b ? depth : columns, 2);
    RandomMatrix whole(rows, columns, 3), tiled = whole;
    cpu::add_product_whole(whole, {a, flip_a}, {b, flip_b});
    cpu::add_product_in_tiles(tiled, {a, flip_a}, {b, flip_b});
    CHECK(relative_error(tiled.values, whole.values) < 1e-6);
  }
}

TEST_CASE("a linear layer's sparse products are the dense ones") {
  constexpr int rows = 70, inputs = 261, outputs = 259;
  cpu::LinearProducts products;
  for (const auto& [in_filled, out_filled] : {std::pair{0.05F, 1.0F}, {1.0F, 0.01F}, {0.1F, 0.1F}}) {
    RandomMatrix x(rows, inputs, 1, in_filled), dy(rows, outputs, 2, out_filled), w(outputs, inputs, 3);
    REQUIRE(cpu::is_sparse(x) == (in_filled < 1));
    REQUIRE(cpu::is_sparse(dy) == (out_filled < 1));
    RandomMatrix y(rows, outputs, 4), dx(rows, inputs, 5), dw(outputs, inputs, 6), dense_y = y, dense_dx = dx,
                                                                                   dense_dw = dw;
    products.forward(y, x, w);
    products.backward(dx, dw, dy, x, w, /*masked=*/true);
    cpu::add_product_whole(dense_y, {x}, {w, true});
    cpu::add_product_whole(dense_dx, {dy}, {w});
    cpu::add_product_whole(dense_dw, {dy, true}, {x});
    for (std::size_t i = 0; i < x.values.size(); ++i)
      dx.values[i] = x.values[i] == 0 ? dense_dx.values[i] : dx.values[i];
    CHECK(relative_error(y.values, dense_y.values) < 1e-6);
    CHECK(relative_error(dx.values, dense_dx.values) < 1e-6);
    CHECK(relative_error(dw.values, dense_dw.values) < 1e-6);
  }
}

TEST_CASE("the exponential is close to the library's, and keeps a NaN") {
  const cpu::Exponential exponential;
  for (int i = 0; i < 5000; ++i) {
    const float x = -0.01F * static_cast<float>(i);
    CHECK(std::abs(exponential(x) / std::exp(x) - 1) < 3e-6F);
  }
  CHECK(exponential(-INFINITY) == 0);
  CHECK(std::isnan(exponential(NAN)));
}

}  // namespace
}  // namespace seq2seq::test
