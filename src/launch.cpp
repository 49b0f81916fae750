// The part of accel::compiled that starts and joins a job.
#include <accel/detail/launch/launch-inl.hpp>
#include <accel/detail/launchers/precision-inl.hpp>
#include <accel/detail/launchers/sagemaker-inl.hpp>
