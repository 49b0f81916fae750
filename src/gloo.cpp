// The part of accel::compiled for the Gloo backend.
#ifdef ACCEL_WITH_GLOO
#include <accel/detail/comm/gloo/gloo-inl.hpp>

#include "instantiate.hpp"

ACCEL_INSTANTIATE(accel::Gloo);
#endif
