/// @file
/// The bodies of the public classes and functions are in `-inl.hpp` files. By default each public header includes its
/// own. With ACCEL_COMPILED none does, and src/ compiles them once. Both modes have the same types and the same
/// bodies, so one program may mix them.
#pragma once

/// Marks a body in an `-inl.hpp` file that is not a template.
#ifdef ACCEL_COMPILED
#define ACCEL_INLINE
#else
#define ACCEL_INLINE inline
#endif
