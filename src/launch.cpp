// The part of accel::compiled that starts and joins a job, and the rest of what depends on no backend.
#include <accel/detail/data/sampler-inl.hpp>
#include <accel/detail/launch/launch-inl.hpp>
#include <accel/detail/launchers/precision-inl.hpp>
#include <accel/detail/launchers/sagemaker-inl.hpp>
#include <accel/detail/weights/safetensors-inl.hpp>
