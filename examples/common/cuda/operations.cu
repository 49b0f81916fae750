#include "cuda/operations.hpp"

#include <accel/device/cuda/launch.cuh>

#include "cuda/attention.cuh"
#include "cuda/column_sums.cuh"
#include "cuda/cublas.hpp"
#include "cuda/elementwise.cuh"
#include "cuda/rowwise.cuh"

namespace seq2seq::cuda {
namespace {

using accel::cuda::Grid;
using accel::cuda::launch;

/// `threads` for each of `rows`; see `place`.
Grid for_rows(int rows, int threads, const std::source_location& where = std::source_location::current()) {
  constexpr unsigned block = 128;
  const std::size_t total = static_cast<std::size_t>(rows) * static_cast<std::size_t>(threads);
  return {static_cast<unsigned>((total + block - 1) / block), block, where};
}

Grid for_elements(Matrix matrix, const std::source_location& where = std::source_location::current()) {
  return for_rows(matrix.rows, matrix.columns, where);
}

/// Calls `use` with the widest Part that divides a head.
template <class Use>
void with_part(const Attention& attention, Use use) {
  attention.head_size % 32 == 0 ? use(Part<32>{}) : use(Part<1>{});
}

template <class T>
class CudaOperations final : public Operations {
 public:
  CudaOperations(const accel::Cuda& gpu, accel::Cuda::Stream& stream)
      : stream_(stream), cublas_(gpu, stream), block_sums_(gpu, 1) {}

  void embed(Matrix out, const Row* rows, Tables tables) override {
    launch(stream_, for_elements(out), cuda::embed<T>, out, rows, tables);
  }

  void embed_backward(Matrix d_out, const Row* rows, Tables d_tables) override {
    launch(stream_, for_elements(d_out), add_token_gradients<T>, d_tables.tokens, d_out, rows);
    if (d_tables.positions == nullptr) return;
    sum_columns(d_tables.positions, d_out, PositionTerm<T>{d_out, rows}, d_tables.position_count);
  }

  void normalize(Matrix out, Matrix in, const Normalization& norm, Moments* moments) override {
    launch(stream_, for_rows(in.rows, warp_size), cuda::normalize<T>, out, in, norm, moments);
  }

  void normalize_backward(Matrix d_in, Write write, Matrix d_out, Matrix in, const Normalization& norm,
                          const Moments* moments, LayerGradients gradients) override {
    sum_columns(gradients.weight, d_out, GainTerm<T>{d_out, in, moments, norm.factor});
    if (gradients.bias != nullptr) sum_columns(gradients.bias, d_out, View<T>(d_out));
    launch(stream_, for_rows(in.rows, warp_size), cuda::normalize_backward<T>, d_in, write == Write::add, d_out, in,
           norm, moments);
  }

  void linear(Matrix out, Matrix in, Matrix weight, const float* bias, const Finish& finish) override {
    cublas_.multiply(out, in, CUBLAS_OP_N, weight, CUBLAS_OP_T, 0);
    if (bias == nullptr && !finish.relu && finish.dropout.rate <= 0 && !finish.residual.data) return;
    launch(stream_, for_elements(out), finish_linear<T>, out, bias, finish.relu, finish.dropout, finish.residual);
  }

  void linear_backward(const InputGradient& d_in, Matrix d_out, Matrix in, Matrix weight,
                       LayerGradients gradients) override {
    cublas_.multiply({gradients.weight, weight.rows, weight.columns, weight.columns}, d_out, CUBLAS_OP_T, in,
                     CUBLAS_OP_N, 1);
    if (gradients.bias != nullptr) sum_columns(gradients.bias, d_out, View<T>(d_out));
    cublas_.multiply(d_in.matrix, d_out, CUBLAS_OP_N, weight, CUBLAS_OP_N, d_in.write == Write::add ? 1 : 0);
    if (d_in.relu_slope > 0) launch(stream_, for_elements(in), relu_backward<T>, d_in.matrix, in, d_in.relu_slope);
  }

  void drop(Matrix out, Matrix in, const Dropout& dropout) override {
    launch(stream_, for_elements(out), cuda::drop<T>, out, in, dropout);
  }

  void gate(Matrix out, Matrix in, const Dropout& dropout) override {
    launch(stream_, for_elements(out), cuda::gate<T>, out, in, dropout);
  }

  void gate_backward(Matrix in, Matrix d_out, const Dropout& dropout) override {
    launch(stream_, for_elements(d_out), cuda::gate_backward<T>, in, d_out, dropout);
  }

  void attend(Matrix out, Heads in, const Attention& attention) override {
    with_part(attention, [&]<class P>(const P&) {
      launch(stream_, for_rows(out.rows, attention.heads), cuda::attend<P, T>, out, views_of<T>(in), attention);
    });
  }

  void attend_backward(Heads d_in, Matrix d_out, Heads in, const Attention& attention, float* scratch) override {
    with_part(attention, [&]<class P>(const P&) {
      launch(stream_, for_rows(d_out.rows, attention.heads), attend_backward_by_query<P, T>, d_in.queries, d_out,
             views_of<T>(in), attention, scratch);
      launch(stream_, for_rows(in.keys.rows, attention.heads), attend_backward_by_key<P, T>, views_of<T>(d_in), d_out,
             in.queries, attention, scratch);
    });
  }

  void move_column_sums(float* sums, Matrix terms) override {
    sum_columns(sums, terms, View<float>(terms));
    stream_.zero(terms.data.address,
                 static_cast<std::size_t>(terms.rows) * static_cast<std::size_t>(terms.stride) * sizeof(float));
  }

  void cross_entropy(Matrix logits, const Row* rows, const float* scale, Loss loss) override {
    launch(stream_, for_rows(logits.rows, warp_size), cuda::cross_entropy<T>, logits, rows, scale, loss.of_row);
    const Matrix losses{loss.of_row, logits.rows, 1, 1};
    stream_.zero(loss.sum, sizeof(float));
    sum_columns(loss.sum, losses, View<float>(losses));
  }

  void choose(Choice* choices, int count, Matrix logits, int first_token) override {
    launch(stream_, for_rows(logits.rows, warp_size), cuda::choose<T>, choices, count, logits, first_token);
  }

 private:
  template <class Term>
  void sum_columns(float* sums, Matrix over, Term term, int rows_of_sums = 1) {
    launch(stream_, {column_sum_blocks(over.rows, over.columns, rows_of_sums), summing_warps * warp_size},
           add_column_sums<Term>, sums, over.rows, over.columns, term, block_sums_.data());
  }

  accel::Cuda::Stream& stream_;
  Cublas cublas_;
  accel::Buffer<BlockSums, accel::Cuda> block_sums_;
};

}  // namespace
}  // namespace seq2seq::cuda

std::unique_ptr<seq2seq::Operations> seq2seq::make_operations(const accel::Cuda& gpu, accel::Cuda::Stream& stream,
                                                              accel::DataType precision) {
  gpu.require_native(precision);
  if (precision == accel::DataType::f16) return std::make_unique<cuda::CudaOperations<__half>>(gpu, stream);
  if (precision == accel::DataType::bf16) return std::make_unique<cuda::CudaOperations<__nv_bfloat16>>(gpu, stream);
  return std::make_unique<cuda::CudaOperations<float>>(gpu, stream);
}
