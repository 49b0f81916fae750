// Instantiates the launchers for accel's own kernels, so that a program which links accel::nccl needs no nvcc itself.
// A kernel that is missing here is a link error.
#include <accel/detail/device/timestamp.hpp>
#include <accel/detail/kernels/fixed_point.hpp>
#include <accel/detail/kernels/gradients.hpp>
#include <accel/detail/kernels/hash.hpp>
#include <accel/detail/kernels/optimizers.hpp>
#include <accel/detail/kernels/snapshot.hpp>
#include <accel/detail/kernels/step.hpp>
#include <accel/device/cuda/kernels.cuh>

namespace accel::detail {

template void CudaStream::for_each(std::size_t, AddPass);
template void CudaStream::for_each(std::size_t, CountUpdate);
template void CudaStream::for_each(std::size_t, CloseRecord<DecideNothing>);
template void CudaStream::for_each(std::size_t, CloseRecord<DecideStep>);
template void CudaStream::for_each(std::size_t, KeepScalar);
template void CudaStream::for_each(std::size_t, PrepareRates);
template void CudaStream::for_each(std::size_t, PublishScale);
template void CudaStream::for_each(std::size_t, SeedMean);
template void CudaStream::for_each(std::size_t, TimeWait);
template void CudaStream::for_each(std::size_t, WriteTimestamp);
template void CudaStream::for_each(std::size_t, WriteToken);
template void CudaStream::for_each(std::size_t, BeginSnapshot);
template void CudaStream::for_each(std::size_t, SnapshotBytes);

template void CudaStream::reduce(std::size_t, ReadDoubles, double*);
template void CudaStream::reduce(std::size_t, HashElements, double*);

template void CudaStream::for_each_tile(std::size_t, PackGradients);
template void CudaStream::for_each_tile(std::size_t, UnpackGradients);
template void CudaStream::for_each_tile(std::size_t, EncodeFixed);
template void CudaStream::for_each_tile(std::size_t, DecodeFixed);
template void CudaStream::for_each_tile(std::size_t, CopyWeights);
template void CudaStream::for_each_tile(std::size_t, SnapshotWords);
template void CudaStream::for_each_tile(std::size_t, ClearGradients);
template void CudaStream::for_each_tile(std::size_t, MoveGradients);
template void CudaStream::for_each_tile(std::size_t, AddGradients);
template void CudaStream::for_each_tile(std::size_t, ScaleGradients);
template void CudaStream::for_each_tile(std::size_t, Update<AdamWKind>);
template void CudaStream::for_each_tile(std::size_t, Update<SgdKind>);

template void CudaStream::reduce_tiles(std::size_t, SquareGradients, double*);

template std::uint64_t CudaStream::begin_range(const char*);
template void CudaStream::end_range(std::uint64_t);

}  // namespace accel::detail
