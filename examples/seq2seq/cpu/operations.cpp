#include "cpu/operations.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "cpu/attention.hpp"
#include "cpu/floats.hpp"
#include "cpu/gemm.hpp"
#include "cpu/vectorised.hpp"
#include "data/tokens.hpp"

namespace seq2seq::cpu {
namespace {

void add_to(float* __restrict sum, const float* term, int count) {
  for (int c = 0; c < count; ++c) sum[c] += term[c];
}

void drop(float* out, const float* in, int columns, int row, const Dropout& dropout) {
  const accel::KeyedRandom random = dropout.random(row);
  for (int c = 0; c < columns; ++c) out[c] = in[c] * dropout.factor(random, row, c);
}

class CpuOperations final : public Operations {
 public:
  void embed(Matrix out, const Row* rows, Tables tables) override {
    Operands operands(workspace_);
    vectorised([=, y = operands.out(out)] {
      for (int r = 0; r < y.rows; ++r) {
        std::copy_n(tables.tokens + rows[r].token * y.columns, y.columns, y[r]);
        add_to(y[r], tables.positions + rows[r].position * y.columns, y.columns);
      }
    });
  }

  void embed_backward(Matrix d_out, const Row* rows, Tables d_tables) override {
    Operands operands(workspace_);
    vectorised([=, dy = operands.in(d_out)] {
      for (int r = 0; r < dy.rows; ++r) {
        add_to(d_tables.tokens + rows[r].token * dy.columns, dy[r], dy.columns);
        add_to(d_tables.positions + rows[r].position * dy.columns, dy[r], dy.columns);
      }
    });
  }

  void layer_norm(Matrix out, Matrix in, const float* gain, const float* bias, Moments* moments) override {
    Operands operands(workspace_);
    vectorised([=, x = operands.in(in), y = operands.out(out)] {
      const float share = 1 / static_cast<float>(x.columns);
      // One statistic at a time for all rows, so that no row waits for the one before.
      for (int r = 0; r < x.rows; ++r) {
        float sum = 0;
        for (int c = 0; c < x.columns; ++c) sum += x[r][c];
        moments[r].mean = sum * share;
      }
      for (int r = 0; r < x.rows; ++r) {
        float squares = 0;
        for (int c = 0; c < x.columns; ++c) squares += (x[r][c] - moments[r].mean) * (x[r][c] - moments[r].mean);
        moments[r].inverse_deviation = 1 / std::sqrt(squares * share + norm_epsilon);
      }
      for (int r = 0; r < x.rows; ++r) {
        const Moments row = moments[r];
        for (int c = 0; c < x.columns; ++c) y[r][c] = row.unit(x[r][c]) * gain[c] + bias[c];
      }
    });
  }

  void layer_norm_backward(Matrix d_in, Write write, Matrix d_out, Matrix in, const float* gain, const Moments* moments,
                           LayerGradients gradients) override {
    Operands operands(workspace_);
    vectorised([=, x = operands.in(in), dy = operands.in(d_out), dx = operands.out(d_in, write)] {
      const float share = 1 / static_cast<float>(x.columns);
      for (int r = 0; r < x.rows; ++r) {
        const Moments row = moments[r];
        const auto unit = [&](int c) { return row.unit(x[r][c]); };
        float along_mean = 0, along_unit = 0;
        for (int c = 0; c < x.columns; ++c) {
          along_mean += dy[r][c] * gain[c];
          along_unit += dy[r][c] * gain[c] * unit(c);
        }
        for (int c = 0; c < x.columns; ++c) gradients.weight[c] += dy[r][c] * unit(c);
        add_to(gradients.bias, dy[r], x.columns);
        if (write != Write::add) std::fill_n(dx[r], x.columns, 0.0F);
        for (int c = 0; c < x.columns; ++c) {
          dx[r][c] += row.inverse_deviation * (dy[r][c] * gain[c] - share * along_mean - share * along_unit * unit(c));
        }
      }
    });
  }

  void linear(Matrix out, Matrix in, Matrix weight, const float* bias, const Finish& finish) override {
    Operands operands(workspace_);
    const Floats y = operands.out(out), residual = operands.in(finish.residual);
    for (int r = 0; r < y.rows; ++r) std::copy_n(bias, y.columns, y[r]);
    add_product(y, {operands.in(in)}, {operands.in(weight), /*transposed=*/true});
    vectorised([=] {
      for (int r = 0; r < y.rows; ++r) {
        if (finish.relu) {
          for (int c = 0; c < y.columns; ++c) y[r][c] = y[r][c] < 0 ? 0 : y[r][c];  // A NaN stays one.
        }
        if (finish.dropout.rate > 0) drop(y[r], y[r], y.columns, r, finish.dropout);
        if (residual.data != nullptr) add_to(y[r], residual[r], y.columns);
      }
    });
  }

  void linear_backward(Matrix d_in, Write write, Matrix d_out, Matrix in, Matrix weight,
                       LayerGradients gradients) override {
    Operands operands(workspace_);
    const Floats x = operands.in(in), dy = operands.in(d_out), dx = operands.out(d_in, write);
    add_product({gradients.weight, dy.columns, x.columns, x.columns}, {dy, /*transposed=*/true}, {x});
    for (int r = 0; r < dx.rows && write != Write::add; ++r) std::fill_n(dx[r], dx.columns, 0.0F);
    add_product(dx, {dy}, {operands.in(weight)});
    vectorised([=] {
      for (int r = 0; r < dy.rows; ++r) {
        add_to(gradients.bias, dy[r], dy.columns);
        if (write != Write::through_relu) continue;
        for (int c = 0; c < dx.columns; ++c) {
          const float passed = dx[r][c];
          dx[r][c] = x[r][c] > 0 ? passed : 0;
        }
      }
    });
  }

  void dropout_backward(Matrix d_in, Matrix d_out, const Dropout& dropout) override {
    Operands operands(workspace_);
    vectorised([=, dy = operands.in(d_out), dx = operands.out(d_in)] {
      for (int r = 0; r < dy.rows; ++r) drop(dx[r], dy[r], dy.columns, r, dropout);
    });
  }

  void attend(Matrix out, Heads in, const Attention& attention) override {
    Operands operands(workspace_);
    cpu::attend(operands.out(out), read(operands, in), attention);
  }

  void attend_backward(Heads d_in, Matrix d_out, Heads in, const Attention& attention, float* scratch) override {
    Operands operands(workspace_);
    cpu::attend_backward({operands.out(d_in.queries), operands.out(d_in.keys), operands.out(d_in.values)},
                         operands.in(d_out), read(operands, in), attention, scratch);
  }

  void cross_entropy(Matrix logits, const Row* rows, const float* scale, Loss loss) override {
    Operands operands(workspace_);
    vectorised([=, x = operands.out(logits, Write::add), factor = *scale] {
      double total = 0;
      for (int r = 0; r < x.rows; ++r) {
        const float largest = *std::max_element(x[r], x[r] + x.columns), right = x[r][rows[r].label];
        float sum = 0;  // An infinite logit makes it NaN, for the loss scaler to find.
        for (int c = 0; c < x.columns; ++c) sum += x[r][c] = std::exp(x[r][c] - largest);
        loss.of_row[r] = std::log(sum) + (largest - right);
        total += static_cast<double>(loss.of_row[r]);
        for (int c = 0; c < x.columns; ++c) x[r][c] = factor * (x[r][c] / sum - (c == rows[r].label ? 1.0F : 0.0F));
      }
      *loss.sum = static_cast<float>(total);
    });
  }

  void choose_next(Matrix logits, Row* rows, int* chosen) override {
    Operands operands(workspace_);
    const Floats x = operands.in(logits);
    for (int r = 0; r < x.rows; ++r) {
      rows[r].token = static_cast<int>(std::max_element(x[r] + end_token, x[r] + x.columns) - x[r]);
      chosen[rows[r].own.first + rows[r].position++] = rows[r].token;
    }
  }

 private:
  static FloatHeads read(Operands& operands, const Heads& heads) {
    return {operands.in(heads.queries), operands.in(heads.keys), operands.in(heads.values)};
  }

  Workspace workspace_;
};

}  // namespace
}  // namespace seq2seq::cpu

std::unique_ptr<seq2seq::Operations> seq2seq::make_operations(const accel::Cpu& /*cpu*/, accel::Cpu::Stream& stream,
                                                              accel::DataType /*precision*/) {
  if (!stream.is_inline())
    throw std::invalid_argument("the CPU's operations run at once, and so need an inline stream.");
  return std::make_unique<cpu::CpuOperations>();
}
