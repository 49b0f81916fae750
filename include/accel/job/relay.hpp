/// @file
/// An include path of release 0.1.
#pragma once

#include <accel/core/error.hpp>
#include <accel/job/terminal.hpp>
