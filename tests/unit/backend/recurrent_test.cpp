#include <array>
#include <functional>

#include "backend/fixture.h"
#include "backend/recurrent_ops.h"

namespace estafet {
namespace {

constexpr int kSequenceTokens = 75;

double exact_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Four heads on two key heads, in sizes that fill no vector and no strip.
struct RecurrenceCase {
  static constexpr Recurrence kShape{.heads = 4, .key_heads = 2, .key_size = 19, .value_size = 70};

  bool delta = true;
  int steps_per_head = 1;
  DecayForm form;
  Matrix queries = Matrix::random(kSequenceTokens, 2 * 19, 1);
  Matrix keys = Matrix::random(kSequenceTokens, 2 * 19, 2);
  Matrix values = Matrix::random(kSequenceTokens, 4 * 70, 3);
  Matrix steps = Matrix::random(kSequenceTokens, 4 * steps_per_head, 4, 3);
  Matrix strengths = Matrix::random(kSequenceTokens, 4, 5, 3);
  Matrix biases = Matrix::random(1, steps.columns, 6);
  Matrix log_rates{1, 4, {-4, -2, 0, 2}};
  Matrix skips = Matrix::random(1, 4, 7);

  std::vector<double> head_of(const Matrix& all, int token, int head) const {
    const float* first = all.row(token) + head / 2 * kShape.key_size;
    std::vector<double> vector(first, first + kShape.key_size);
    double squares = 1e-6;
    for (const double value : vector) squares += value * value;
    for (double& value : vector) value /= delta ? std::sqrt(squares) : 1;
    return vector;
  }

  // Takes one column of a head's state through a token, and returns its output.
  double advance(std::vector<double>& state, int token, int head, double value) const {
    const std::vector<double> query = head_of(queries, token, head);
    const std::vector<double> key = head_of(keys, token, head);
    const double rate = std::exp(log_rates.values[head]);
    double step = 0;
    double recalled = 0;
    for (int i = 0; i < kShape.key_size; ++i) {
      const int column = head * steps_per_head + i % steps_per_head;
      const double x = steps.row(token)[column] + biases.values[column];
      step = std::clamp<double>(std::log1p(std::exp(x)), form.least_step, form.most_step);
      state[i] *= std::exp(form.lowest_log ? *form.lowest_log * exact_sigmoid(rate * x) : -rate * step);
      recalled += key[i] * state[i];
    }
    const double change = delta ? (value - recalled) * exact_sigmoid(strengths.row(token)[head]) : value * step;
    double output = 0;
    for (int i = 0; i < kShape.key_size; ++i) output += query[i] * (state[i] += key[i] * change);
    return delta ? output / std::sqrt(kShape.key_size) : output + skips.values[head] * value;
  }

  Matrix reference() const {
    Matrix output = values;
    for (int column = 0; column < values.columns; ++column) {
      std::vector<double> state(kShape.key_size);
      for (int token = 0; token < kSequenceTokens; ++token) {
        float& value = output.row(token)[column];
        value = static_cast<float>(advance(state, token, column / kShape.value_size, value));
      }
    }
    return output;
  }
};

class RecurrentTest : public KernelTest {
 protected:
  // Gives the outputs for some rows of the sequence.
  using Operation = std::function<void(Backend& backend, int first, Tensor output)>;

  // Runs the sequence at once with several saves, and then from each of them to the end.
  static void check(const Part& part, const Operation& operation, const Matrix& expected) {
    const auto backend = make_backend(3);
    CacheMemory& cache = backend->allocate_cache(whole_shares({&part, 1}), {.pages = 5});
    const std::vector<std::byte> nans(cache.layout().bytes, std::byte{0xff});
    cache.copy_from_host(std::array{CopyRun{.bytes = cache.layout().bytes}}, nans.data());
    const auto run = [&](int position, PageId state, std::span<const StateSave> saves, Matrix& output) {
      const int count = saves.back().tokens - position;
      const Batch batch{.tokens = std::vector<TokenId>(count),
                        .entries = {{.position = position, .count = count, .state = state, .saves = saves}}};
      backend->plan(batch);
      operation(*backend, position, output.tensor().slice_rows(position, count));
    };

    const std::array<StateSave, 5> saves{{{1, 3}, {3, 0}, {40, 4}, {41, 1}, {kSequenceTokens, 2}}};
    Matrix whole{expected.rows, expected.columns};
    run(0, kNoPage, saves, whole);
    EXPECT_TRUE(close_to(whole, expected, 2e-5));
    for (const auto [tokens, page] : std::span(saves).first(4)) {
      Matrix resumed = whole;
      std::fill(resumed.row(tokens), resumed.row(kSequenceTokens), 0.0F);
      run(tokens, page, std::array{StateSave{tokens + 1, page}}, resumed);
      run(tokens + 1, page, std::array{StateSave{kSequenceTokens, 2}}, resumed);
      EXPECT_TRUE(same_bits(resumed, whole)) << "from token " << tokens;
    }
  }

  static void check(RecurrenceCase given) {
    const auto operation = [&](Backend& backend, int first, Tensor output) {
      const auto rows = [&](Matrix& all) { return all.tensor().slice_rows(first, output.rows); };
      const auto log_rates = backend.load_values(given.log_rates.source());
      const auto biases = backend.load_values(given.biases.source());
      const Decay decay{given.form, log_rates.get(), biases.get()};
      const RecurrenceInput input{rows(given.queries), rows(given.keys), rows(given.values), rows(given.steps)};
      if (given.delta) {
        backend.recurrent().delta_rule(RecurrenceCase::kShape, decay, input, rows(given.strengths), output);
      } else {
        backend.recurrent().scan(RecurrenceCase::kShape, decay, input, *backend.load_values(given.skips.source()),
                                 output);
      }
    };
    check(state_part(RecurrenceCase::kShape), operation, given.reference());
  }
};

TEST_P(RecurrentTest, DeltaRuleWithADecayForEachHead) { check({}); }
TEST_P(RecurrentTest, DeltaRuleWithADecayForEachChannel) { check({.steps_per_head = 19}); }
TEST_P(RecurrentTest, DeltaRuleWithABoundedDecay) { check({.steps_per_head = 19, .form = {.lowest_log = -0.5F}}); }
TEST_P(RecurrentTest, ScanWithLimitedSteps) { check({.delta = false, .form = {0.1F, 2}}); }

TEST_P(RecurrentTest, DilatedConvolution) {
  const Convolution shape{.name = "inputs", .heads = 3, .head_size = 21, .taps = 4, .dilation = 3, .silu = true};
  Matrix input = Matrix::random(kSequenceTokens, 63, 1);
  const Matrix taps = Matrix::random(4, 63, 2);
  const Matrix bias = Matrix::random(1, 63, 3);
  Matrix expected = input;
  for (int token = 0; token < input.rows; ++token) {
    for (int column = 0; column < input.columns; ++column) {
      double sum = bias.values[column];
      for (int back = 0; back < 4 && 3 * back <= token; ++back) {
        sum += double{taps.row(3 - back)[column]} * input.row(token - 3 * back)[column];
      }
      expected.row(token)[column] = static_cast<float>(sum * exact_sigmoid(sum));
    }
  }
  const auto operation = [&](Backend& backend, int first, Tensor output) {
    backend.recurrent().convolve(shape, *backend.load_values(taps.source()), backend.load_values(bias.source()).get(),
                                 input.tensor().slice_rows(first, output.rows), output);
  };
  check(state_part(shape), operation, expected);
}

// States are float32 whatever the dtype.
INSTANTIATE_TEST_SUITE_P(Kernels, RecurrentTest,
                         testing::Combine(testing::ValuesIn(cpu_instruction_sets()), testing::Values(DType::kFloat32)),
                         KernelTest::name);

}  // namespace
}  // namespace estafet
