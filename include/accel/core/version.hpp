/// @file
/// accel's version, as macros so that a program can test it with #if. CMakeLists.txt has it too, and a test compares.
#pragma once

#define ACCEL_VERSION_MAJOR 0
#define ACCEL_VERSION_MINOR 2
#define ACCEL_VERSION_PATCH 0
