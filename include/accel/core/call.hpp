/// @file
/// An include path of release 0.1.
#pragma once

#include <accel/core/element.hpp>
#include <accel/core/reduce_op.hpp>
