#include "cpu/operations.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <stdexcept>

#include "cpu/attention.hpp"
#include "cpu/exponential.hpp"
#include "cpu/floats.hpp"
#include "cpu/linear.hpp"
#include "cpu/vectorised.hpp"

namespace seq2seq::cpu {
namespace {

void add_to(float* __restrict sum, const float* term, int count) {
  for (int c = 0; c < count; ++c) sum[c] += term[c];
}

void drop_row(float* out, const float* in, int columns, int row, const Dropout& dropout) {
  const accel::KeyedRandom random = dropout.random(row);
  for (int c = 0; c < columns; ++c) out[c] = in[c] * dropout.factor(random, row, c);
}

/// It compares integers that are ordered as the floats are, because a compiler vectorises only that search.
float largest_of(const float* values, int count) {
  const auto ordered = [](std::int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; };
  std::int32_t largest = INT32_MIN;
  for (int c = 0; c < count; ++c) largest = std::max(largest, ordered(std::bit_cast<std::int32_t>(values[c])));
  return std::bit_cast<float>(ordered(largest));
}

class CpuOperations final : public Operations {
 public:
  void embed(Matrix out, const Row* rows, Tables tables) override {
    Operands operands(workspace_);
    vectorised([=, y = operands.out(out)] {
      for (int r = 0; r < y.rows; ++r) {
        std::copy_n(tables.tokens + rows[r].token * y.columns, y.columns, y[r]);
        if (tables.positions != nullptr) add_to(y[r], tables.positions + rows[r].position * y.columns, y.columns);
      }
    });
  }

  void embed_backward(Matrix d_out, const Row* rows, Tables d_tables) override {
    Operands operands(workspace_);
    vectorised([=, dy = operands.in(d_out)] {
      for (int r = 0; r < dy.rows; ++r) {
        add_to(d_tables.tokens + rows[r].token * dy.columns, dy[r], dy.columns);
        if (d_tables.positions == nullptr) continue;
        add_to(d_tables.positions + rows[r].position * dy.columns, dy[r], dy.columns);
      }
    });
  }

  void normalize(Matrix out, Matrix in, const Normalization& norm, Moments* moments) override {
    Operands operands(workspace_);
    vectorised([=, x = operands.in(in), y = operands.out(out)] {
      const float share = 1 / static_cast<float>(x.columns);
      // One statistic at a time for all rows, so that no row waits for the one before.
      for (int r = 0; r < x.rows; ++r) {
        float sum = 0;
        for (int c = 0; c < (norm.bias != nullptr ? x.columns : 0); ++c) sum += x[r][c];
        moments[r].mean = sum * share;
      }
      for (int r = 0; r < x.rows; ++r) {
        float squares = 0;
        for (int c = 0; c < x.columns; ++c) squares += (x[r][c] - moments[r].mean) * (x[r][c] - moments[r].mean);
        moments[r].inverse_deviation = 1 / std::sqrt(squares * share + norm.epsilon);
      }
      for (int r = 0; r < x.rows; ++r) {
        const Moments row = moments[r];
        for (int c = 0; c < x.columns; ++c) y[r][c] = row.unit(x[r][c]) * norm.gain[c] * norm.factor;
        if (norm.bias != nullptr) add_to(y[r], norm.bias, y.columns);
      }
    });
  }

  void normalize_backward(Matrix d_in, Write write, Matrix d_out, Matrix in, const Normalization& norm,
                          const Moments* moments, LayerGradients gradients) override {
    Operands operands(workspace_);
    vectorised([=, x = operands.in(in), dy = operands.in(d_out), dx = operands.out(d_in, write)] {
      const float share = 1 / static_cast<float>(x.columns);
      for (int r = 0; r < x.rows; ++r) {
        const Moments row = moments[r];
        const auto unit = [&](int c) { return row.unit(x[r][c]); };
        float along_mean = 0, along_unit = 0;
        for (int c = 0; c < x.columns; ++c) {
          along_mean += dy[r][c] * norm.gain[c];
          along_unit += dy[r][c] * norm.gain[c] * unit(c);
        }
        for (int c = 0; c < x.columns; ++c) gradients.weight[c] += dy[r][c] * unit(c) * norm.factor;
        if (norm.bias != nullptr) add_to(gradients.bias, dy[r], x.columns);
        if (norm.bias == nullptr) along_mean = 0;
        if (write != Write::add) std::fill_n(dx[r], x.columns, 0.0F);
        const float slope = row.inverse_deviation * norm.factor;
        for (int c = 0; c < x.columns; ++c) {
          dx[r][c] += slope * (dy[r][c] * norm.gain[c] - share * along_mean - share * along_unit * unit(c));
        }
      }
    });
  }

  void linear(Matrix out, Matrix in, Matrix weight, const float* bias, const Finish& finish) override {
    Operands operands(workspace_);
    const Floats y = operands.out(out), residual = operands.in(finish.residual);
    for (int r = 0; r < y.rows; ++r) {
      bias != nullptr ? std::copy_n(bias, y.columns, y[r]) : std::fill_n(y[r], y.columns, 0.0F);
    }
    products_.forward(y, operands.in(in), operands.in(weight));
    vectorised([=] {
      for (int r = 0; r < y.rows; ++r) {
        if (finish.relu) {
          for (int c = 0; c < y.columns; ++c) y[r][c] = y[r][c] < 0 ? 0 : y[r][c];  // A NaN stays one.
        }
        if (finish.dropout.rate > 0) drop_row(y[r], y[r], y.columns, r, finish.dropout);
        if (residual.data != nullptr) add_to(y[r], residual[r], y.columns);
      }
    });
  }

  void linear_backward(const InputGradient& d_in, Matrix d_out, Matrix in, Matrix weight,
                       LayerGradients gradients) override {
    Operands operands(workspace_);
    const Floats x = operands.in(in), dy = operands.in(d_out), dx = operands.out(d_in.matrix, d_in.write);
    for (int r = 0; r < dx.rows && d_in.write != Write::add; ++r) std::fill_n(dx[r], dx.columns, 0.0F);
    products_.backward(dx, {gradients.weight, dy.columns, x.columns, x.columns}, dy, x, operands.in(weight),
                       d_in.relu_slope > 0);
    vectorised([=, slope = d_in.relu_slope] {
      for (int r = 0; r < dy.rows; ++r) {
        if (gradients.bias != nullptr) add_to(gradients.bias, dy[r], dy.columns);
        for (int c = 0; c < (slope > 0 ? dx.columns : 0); ++c) {
          const float passed = dx[r][c] * slope;
          dx[r][c] = x[r][c] > 0 ? passed : 0;
        }
      }
    });
  }

  void drop(Matrix out, Matrix in, const Dropout& dropout) override {
    Operands operands(workspace_);
    vectorised([=, x = operands.in(in), y = operands.out(out)] {
      for (int r = 0; r < x.rows; ++r) drop_row(y[r], x[r], x.columns, r, dropout);
    });
  }

  void gate(Matrix out, Matrix in, const Dropout& dropout) override {
    Operands operands(workspace_);
    vectorised([=, x = operands.in(in), y = operands.out(out)] {
      for (int r = 0; r < y.rows; ++r) {
        for (int c = 0; c < y.columns; ++c) y[r][c] = Gelu(x[r][c], Exponential{}).value * x[r][y.columns + c];
        if (dropout.rate > 0) drop_row(y[r], y[r], y.columns, r, dropout);
      }
    });
  }

  void gate_backward(Matrix in, Matrix d_out, const Dropout& dropout) override {
    Operands operands(workspace_);
    vectorised([=, x = operands.out(in, Write::add), dy = operands.in(d_out)] {
      for (int r = 0; r < dy.rows; ++r) {
        float *a = x[r], *b = a + dy.columns;
        for (int c = 0; c < dy.columns; ++c) {
          const Gelu gelu(a[c], Exponential{});
          a[c] = dy[r][c] * b[c] * gelu.slope;
          b[c] = dy[r][c] * gelu.value;
        }
        if (dropout.rate <= 0) continue;
        drop_row(a, a, dy.columns, r, dropout);
        drop_row(b, b, dy.columns, r, dropout);
      }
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

  void move_column_sums(float* sums, Matrix terms) override {
    const Floats x = Operands(workspace_).in(terms);
    for (int r = 0; r < x.rows; ++r) add_to(sums, x[r], x.columns);
    std::fill(x[0], x[x.rows], 0.0F);
  }

  void cross_entropy(Matrix logits, const Row* rows, const float* scale, Loss loss) override {
    Operands operands(workspace_);
    vectorised([=, x = operands.out(logits, Write::add), factor = *scale] {
      double total = 0;
      for (int r = 0; r < x.rows; ++r) {
        const int label = rows[r].label;
        const float largest = largest_of(x[r], x.columns), right = x[r][label];
        double sum = 0;  // An infinite logit makes it NaN, for the loss scaler to find.
        for (int c = 0; c < x.columns; ++c) sum += static_cast<double>(x[r][c] = Exponential{}(x[r][c] - largest));
        loss.of_row[r] = static_cast<float>(std::log(sum)) + (largest - right);
        total += static_cast<double>(loss.of_row[r]);
        const float share = factor / static_cast<float>(sum);
        x[r][label] = static_cast<float>(static_cast<double>(x[r][label]) - sum);
        for (int c = 0; c < x.columns; ++c) x[r][c] *= share;
      }
      *loss.sum = static_cast<float>(total);
    });
  }

  void choose(Choice* choices, int count, Matrix logits, int first_token) override {
    Operands operands(workspace_);
    vectorised([=, x = operands.in(logits)] {
      for (int r = 0; r < x.rows; ++r) {
        const float largest = largest_of(x[r], x.columns);
        double sum = 0;
        for (int c = 0; c < x.columns; ++c) sum += static_cast<double>(Exponential{}(x[r][c] - largest));
        Choice* const best = choices + r * count;
        std::fill_n(best, count, Choice{first_token, -INFINITY});
        for (int c = first_token; c < x.columns; ++c) {
          int place = count;
          for (; place > 0 && x[r][c] > best[place - 1].log_probability; --place) {
            if (place < count) best[place] = best[place - 1];
          }
          if (place < count) best[place] = {c, x[r][c]};
        }
        const auto total = static_cast<float>(static_cast<double>(largest) + std::log(sum));
        for (int i = 0; i < count; ++i) best[i].log_probability -= total;
      }
    });
  }

 private:
  static FloatHeads read(Operands& operands, const Heads& heads) {
    return {operands.in(heads.queries), operands.in(heads.keys), operands.in(heads.values)};
  }

  Workspace workspace_;
  LinearProducts products_;
};

}  // namespace
}  // namespace seq2seq::cpu

std::unique_ptr<seq2seq::Operations> seq2seq::make_operations(const accel::Cpu& /*cpu*/, accel::Cpu::Stream& stream,
                                                              accel::DataType /*precision*/) {
  if (!stream.is_inline())
    throw std::invalid_argument("the CPU's operations run at once, and so need an inline stream.");
  return std::make_unique<cpu::CpuOperations>();
}
