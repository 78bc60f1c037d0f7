#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "backend/cpu/context.h"
#include "backend/cpu/host_values.h"
#include "backend/hyper_ops.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

// So many columns of every strand stay in the first-level cache while they are mixed.
constexpr int kMixedColumns = 256;

// Divides each line of a square matrix by its sum. The steps tell rows from columns.
void balance_lines(float* matrix, const HyperForm& form, int64_t line_step, int64_t element_step) {
  for (int line = 0; line < form.strands; ++line, matrix += line_step) {
    float total = 0;
    for (int i = 0; i < form.strands; ++i) total += matrix[i * element_step];
    for (int i = 0; i < form.strands; ++i) matrix[i * element_step] /= total + form.epsilon;
  }
}

void make_doubly_stochastic(float* matrix, const HyperForm& form) {
  for (int64_t index = 0; index < form.strands; ++index) {
    const std::span row(matrix + index * form.strands, form.strands);
    const float largest = std::ranges::max(row);
    for (float& value : row) value = std::exp(value - largest);
    const float total = std::accumulate(row.begin(), row.end(), 0.0F);
    for (float& value : row) value = value / total + form.epsilon;
  }
  for (int round = 0; round < form.rounds; ++round) {
    if (round > 0) balance_lines(matrix, form, form.strands, 1);
    balance_lines(matrix, form, 1, form.strands);
  }
}

void mix_strands(const Kernels& kernels, const float* mixing, int count, int64_t size, float* strands) {
  std::array<std::array<float, kMixedColumns>, kMaxStrands> before;
  for (int64_t first = 0; first < size; first += kMixedColumns) {
    const auto columns = static_cast<int>(std::min<int64_t>(kMixedColumns, size - first));
    for (int from = 0; from < count; ++from) std::copy_n(strands + from * size + first, columns, before[from].data());
    for (int to = 0; to < count; ++to) {
      for (int from = 0; from < count; ++from) {
        kernels.scale(before[from].data(), columns, mixing[from * count + to], nullptr, strands + to * size + first,
                      /*accumulate=*/from > 0);
      }
    }
  }
}

class CpuHyperOps final : public HyperOps {
 public:
  explicit CpuHyperOps(Context& context)
      : step_(context.step), pool_(context.machine.pool), kernels_(context.machine.kernels()) {}

  void weigh(const HyperForm& form, const Values& scales, const Values& biases, Tensor logits) override {
    const int count = form.strands;
    const bool mixes = logits.columns > count;
    ESTAFET_CHECK(logits.columns == count * (mixes ? count + 2 : 1));
    const float* factors = floats_of(scales, mixes ? 3 : 1);
    const float* terms = floats_of(biases, logits.columns);
    for_each_row(pool_, logits.rows, logits.columns * form.rounds, [&](int index) {
      float* row = logits.row(index);
      for (int i = 0; i < logits.columns; ++i) row[i] = row[i] * factors[std::min(i / count, 2)] + terms[i];
      for (int i = 0; i < count; ++i) row[i] = kernels_.sigmoid(row[i]) + form.epsilon;
      if (mixes) make_doubly_stochastic(row + int64_t{2} * count, form);
    });
  }

  void collapse(Tensor weights, Tensor strands, Tensor output) override {
    ESTAFET_CHECK(strands.columns == weights.columns * output.columns);
    ESTAFET_CHECK(weights.rows == strands.rows && output.rows == strands.rows);
    for_each_row(pool_, strands.rows, strands.columns, [&](int row) {
      for (int64_t strand = 0; strand < weights.columns; ++strand) {
        kernels_.scale(strands.row(row) + strand * output.columns, output.columns, weights.row(row)[strand], nullptr,
                       output.row(row), /*accumulate=*/strand > 0);
      }
    });
  }

  void inject(Tensor result, Tensor gates, Tensor mixing, Tensor strands) override {
    const int count = gates.columns;
    ESTAFET_CHECK(count <= kMaxStrands && strands.columns == count * result.columns && result.rows == strands.rows);
    ESTAFET_CHECK(gates.rows == strands.rows && (mixing.columns == 0 || mixing.columns == count * count));
    for_each_row(pool_, strands.rows, strands.columns, [&](int row) {
      if (mixing.columns > 0) mix_strands(kernels_, mixing.row(row), count, result.columns, strands.row(row));
      for (int64_t strand = 0; strand < count; ++strand) {
        kernels_.scale(result.row(row), result.columns, 2 * kernels_.sigmoid(gates.row(row)[strand]), nullptr,
                       strands.row(row) + strand * result.columns, /*accumulate=*/true);
      }
    });
  }

  void gate_by_agreement(Tensor value, Tensor queries, Tensor keys) override {
    constexpr float kLeastAgreement = 1e-6F;
    const int size = value.columns;
    ESTAFET_CHECK(queries.columns == keys.columns && keys.columns % size == 0);
    ESTAFET_CHECK(value.rows == keys.rows && queries.rows == keys.rows);
    for_each_row(pool_, keys.rows, keys.columns, [&](int row) {
      for (int first = 0; first < keys.columns; first += size) {
        float* key = keys.row(row) + first;
        const float product = std::inner_product(key, key + size, queries.row(row) + first, 0.0F);
        const float root =
            std::sqrt(std::max(std::abs(product) / std::sqrt(static_cast<float>(size)), kLeastAgreement));
        const float gate = kernels_.sigmoid(product == 0 ? 0 : std::copysign(root, product));
        kernels_.scale(value.row(row), size, gate, nullptr, key, /*accumulate=*/false);
      }
    });
  }

  void repeat_tokens(TokenId origin, Tensor output) override {
    ESTAFET_CHECK(output.rows == count_of(step_.tokens));
    for (int row = 0; row < output.rows; ++row) {
      std::fill_n(output.row(row), output.columns, static_cast<float>(step_.tokens[row] - origin));
    }
  }

  void hash_ngrams(std::span<const NgramHash> heads, Tensor recent, Tensor ids) override {
    ESTAFET_CHECK(ids.dtype == DType::kInt32 && ids.rows == count_of(heads) && ids.columns == recent.rows);
    for (int head = 0; head < ids.rows; ++head) {
      for (int row = 0; row < recent.rows; ++row) ids.row<int32_t>(head)[row] = heads[head].row_of(recent.row(row));
    }
  }

 private:
  const Step& step_;
  ThreadPool& pool_;
  const Kernels& kernels_;
};

}  // namespace

std::unique_ptr<HyperOps> make_hyper_ops(Context& context) { return std::make_unique<CpuHyperOps>(context); }

}  // namespace estafet::cpu
