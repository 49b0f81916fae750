/// @file
/// An include path of release 0.1.
#pragma once

#include <accel/core/host_device.hpp>
