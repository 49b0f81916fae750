/// @file
/// An include path of release 0.1.
#pragma once

#include <accel/train/bucket_options.hpp>
#include <accel/train/parameter.hpp>
