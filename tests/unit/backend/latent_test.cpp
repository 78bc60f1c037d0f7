#include <array>
#include <numeric>

#include "backend/fixture.h"
#include "backend/latent_ops.h"

namespace estafet {
namespace {

// One sequence, in descending pages of a cache that starts out full of NaN.
class LatentSequence {
 public:
  LatentSequence(std::unique_ptr<Backend> backend, std::vector<LatentPart> parts, Matrix rows, int block_size = 16)
      : backend_(std::move(backend)), parts_(std::move(parts)), rows_(std::move(rows)) {
    std::vector<Part> described;
    described.reserve(parts_.size());
    for (const LatentPart& part : parts_) described.push_back(backend_->latent().cache_part(part));
    PageTable table(ceil_div(rows_.rows, block_size));
    std::iota(table.rbegin(), table.rend(), 0);
    CacheMemory& cache = backend_->allocate_cache(whole_shares(described), {block_size, count_of(table)});
    const std::vector<std::byte> nans(cache.layout().bytes, std::byte{0xff});
    cache.copy_from_host(std::array{CopyRun{.bytes = cache.layout().bytes}}, nans.data());
    tables_.assign(cache.layout().pools.size(), table);
  }

  Backend& backend() { return *backend_; }

  // Calls use(cut) after each chunk is written, where cut(matrix) gives the chunk's rows.
  template <typename Use>
  void run(int chunk, const Use& use) {
    for (int position = 0; position < rows_.rows; position += chunk) {
      const int count = std::min(chunk, rows_.rows - position);
      const auto cut = [&](Matrix& matrix) { return matrix.tensor().slice_rows(position, count); };
      const Batch batch{.tokens = std::vector<TokenId>(count), .entries = {{position, count, tables_}}};
      backend_->plan(batch);
      for (const LatentPart& part : parts_) backend_->latent().write(part, cut(rows_));
      use(cut);
    }
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::vector<LatentPart> parts_;
  Matrix rows_;
  std::vector<PageTable> tables_;
};

// Multiples of 1/8, which every encoding holds, and whose products add up exactly.
Matrix coarse_matrix(int rows, int columns, uint64_t seed) {
  Matrix matrix = Matrix::random(rows, columns, seed, 8);
  for (float& value : matrix.values) value = std::round(value) / 8;
  return matrix;
}

double latent_dot(const float* first, const float* second, int size) {
  return std::inner_product(first, first + size, second, 0.0);
}

struct LatentCase {
  static constexpr int kHeads = 3;
  static constexpr int kSize = 42;
  static constexpr int kValueSize = 35;
  static constexpr float kScale = 0.5F;

  int tokens;
  std::vector<LatentPart> parts;
  Matrix selection;  // for the last part
  Matrix sinks;
  Matrix rows = coarse_matrix(tokens, kSize, 1);
  Matrix queries = Matrix::random(tokens, kHeads* kSize, 2, 2);

  std::vector<int> tokens_seen_by(int token) const {
    std::vector<int> seen;
    for (const LatentPart& part : parts) {
      for (int row = 0; row < (token + 1) / part.tokens_per_row; ++row) {
        const bool selected = &part != &parts.back() || selection.columns == 0 ||
                              std::count(selection.row(token), selection.row(token + 1), static_cast<float>(row)) > 0;
        if (selected && (part.window == 0 || row > token - part.window)) {
          seen.push_back((row + 1) * part.tokens_per_row - 1);
        }
      }
    }
    return seen;
  }

  Matrix expected() const {
    Matrix output{tokens, kHeads * kValueSize};
    for (int token = 0; token < tokens; ++token) {
      const std::vector<int> seen = tokens_seen_by(token);
      for (int64_t head = 0; head < kHeads; ++head) {
        double sums[kValueSize] = {};
        double total = sinks.rows > 0 ? std::exp(sinks.values[head]) : 0;
        for (const int other : seen) {
          const float* row = rows.row(other);
          const double weight = std::exp(kScale * latent_dot(queries.row(token) + head * kSize, row, kSize));
          total += weight;
          for (int i = 0; i < kValueSize; ++i) sums[i] += weight * row[i];
        }
        for (int i = 0; i < kValueSize; ++i) {
          output.row(token)[head * kValueSize + i] = static_cast<float>(sums[i] / total);
        }
      }
    }
    return output;
  }

  Matrix actual(std::unique_ptr<Backend> backend, int chunk, int block_size) {
    LatentSequence sequence(std::move(backend), parts, rows, block_size);
    const auto loaded_sinks = sinks.rows > 0 ? sequence.backend().load_values(sinks.source()) : nullptr;
    Matrix output{tokens, kHeads * kValueSize};
    Matrix indices = selection.to_indices();
    sequence.run(chunk, [&](const auto& cut) {
      LatentAttention attention{kHeads, kValueSize, kScale, {}, loaded_sinks.get()};
      for (const LatentPart& part : parts) attention.sources.push_back({part});
      attention.sources.back().selection = cut(indices).viewed_as(DType::kInt32);
      sequence.backend().latent().attend(attention, Rows::kAll, cut(queries), cut(output));
    });
    return output;
  }
};

class LatentTest : public KernelTest {
 protected:
  static void check(LatentCase test) {
    const Matrix expected = test.expected();
    for (const bool float8 : {false, true}) {
      const Matrix whole = test.actual(make_backend(1, {.float8_cache = float8}), test.tokens, 16);
      EXPECT_TRUE(close_to(whole, expected, rounds_activations() ? 2e-2 : 1e-5));
      EXPECT_TRUE(same_bits(test.actual(make_backend(2, {.float8_cache = float8}), 1, 4), whole));
      EXPECT_TRUE(same_bits(test.actual(make_backend(3, {.float8_cache = float8}), 37, 48), whole));
    }
  }
};

TEST_P(LatentTest, AttendsToEveryEarlierRow) { check({290, {{0, "latent", LatentCase::kSize}}}); }

TEST_P(LatentTest, AttendsToAWindowAndCompressedRowsUnderOneSoftmaxWithSinks) {
  check({290,
         {{0, "recent", LatentCase::kSize, 1, 21}, {0, "compressed", LatentCase::kSize, 4}},
         {},
         Matrix::random(1, LatentCase::kHeads, 3, 4)});
}

TEST_P(LatentTest, AttendsOnlyToSelectedRows) {
  Matrix selection{200, 70};
  for (int token = 0; token < selection.rows; ++token) {
    for (int i = 0; i < selection.columns; ++i) {
      const int row = token % 2 + 2 * i;
      selection.row(token)[i] = static_cast<float>(row <= token ? row : -1);
    }
  }
  check({selection.rows, {{0, "latent", LatentCase::kSize}}, selection});
}

TEST_P(LatentTest, GivesTheSameBitsWhenThreadsShareALongContext) {
  LatentCase test{4400, {{0, "latent", LatentCase::kSize}}};
  const auto last_token = [&](int threads) {
    LatentSequence sequence(make_backend(threads), test.parts, test.rows);
    Matrix output{test.tokens, LatentCase::kHeads * LatentCase::kValueSize};
    sequence.run(test.tokens - 1, [&](const auto& cut) {
      if (cut(output).rows > 1) return;
      sequence.backend().latent().attend({LatentCase::kHeads, LatentCase::kValueSize, 1, {{test.parts[0]}}}, Rows::kAll,
                                         cut(test.queries), cut(output));
    });
    return output;
  };
  EXPECT_TRUE(same_bits(last_token(2), last_token(1)));
}

Matrix reference_selection(const LatentPart& part, const Matrix& keys, const Matrix& queries, const Matrix& weights,
                           int kept) {
  Matrix selection{keys.rows, kept};
  for (int token = 0; token < keys.rows; ++token) {
    std::vector<std::pair<double, int>> ranked((token + 1) / part.tokens_per_row);
    for (int row = 0; row < count_of(ranked); ++row) {
      ranked[row].second = row;
      for (int64_t head = 0; head < weights.columns; ++head) {
        const float* key = keys.row((row + 1) * part.tokens_per_row - 1);
        const double product = latent_dot(queries.row(token) + head * part.size, key, part.size);
        ranked[row].first -= weights.row(token)[head] * std::max(product, 0.0);
      }
    }
    std::ranges::sort(ranked);
    const int count = std::min(kept, count_of(ranked));
    float* rows = selection.row(token);
    for (int i = 0; i < kept; ++i) rows[i] = static_cast<float>(i < count ? ranked[i].second : -1);
    std::sort(rows, rows + count);
  }
  return selection;
}

// With two heads, a quarter of the scores tie at zero.
TEST_P(LatentTest, SelectsTheBestRowsAndBreaksTiesByPosition) {
  for (const auto& [tokens, heads, ratio] : {std::array{730, 2, 1}, std::array{60, 130, 2}}) {
    const LatentPart part{0, "keys", 6, ratio};
    const Matrix keys = coarse_matrix(tokens, part.size, 1);
    Matrix queries = coarse_matrix(tokens, heads * part.size, 2);
    Matrix weights = coarse_matrix(tokens, heads, 3);
    const Matrix expected = reference_selection(part, keys, queries, weights, 19);
    for (const int chunk : {tokens, 7}) {
      LatentSequence sequence(make_backend(chunk == 7 ? 3 : 1), {part}, keys);
      Matrix selection{tokens, expected.columns};
      sequence.run(chunk, [&](const auto& cut) {
        sequence.backend().latent().select(part, Rows::kAll, cut(queries), cut(weights),
                                           cut(selection).viewed_as(DType::kInt32));
      });
      EXPECT_TRUE(same_bits(selection, expected.to_indices()));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, LatentTest, KernelTest::choices(), KernelTest::name);

}  // namespace
}  // namespace estafet
