#include "kernels.hpp"

#include <accel/device/cuda/kernels.cuh>

namespace accel::detail {

template void CudaStream::for_each(std::size_t, bench::cluster::WritePattern);
template void CudaStream::for_each(std::size_t, bench::cluster::CheckPattern);
template void CudaStream::for_each(std::size_t, bench::cluster::MultiplyAdd);

}  // namespace accel::detail
