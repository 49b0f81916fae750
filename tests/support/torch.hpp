/// @file
/// libtorch and doctest together, in either order. Both have a CHECK, and the tests mean doctest's.
#pragma once

#include <doctest/doctest.h>
#undef CHECK
#include <torch/script.h>
#include <torch/torch.h>
#undef CHECK
#define CHECK(...) DOCTEST_CHECK(__VA_ARGS__)
