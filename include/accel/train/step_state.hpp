/// @file
/// An include path of release 0.1.
#pragma once

#include <accel/train/data_parallel.hpp>
