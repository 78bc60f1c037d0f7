#include <array>

#include "backend/attention_rig.h"

namespace estafet {
namespace {

class AttentionTest : public KernelTest {};

TEST_P(AttentionTest, MatchesTheReference) {
  const std::vector<std::pair<Attention, int>> cases{
      {shape_of(1, 1, 2), 5},       {shape_of(2, 1, 8), 270},      {shape_of(14, 2, 24), 35},
      {shape_of(3, 3, 64), 17},     {shape_of(3, 1, 80), 33},      {shape_of(4, 2, 96), 16},
      {shape_of(2, 1, 128), 49},    {shape_of(2, 2, 256), 19},     {shape_of(200, 1, 10), 3},
      {shape_of(2, 1, 8, 21), 290}, {shape_of(1, 1, 8, 140), 300}, {shape_of(2, 2, 6, 1), 140}};
  for (const auto& [shape, tokens] : cases) {
    const Sequence sequence(shape, tokens, 1);
    const Matrix actual = AttentionRig(make_backend(), shape).run(sequence, tokens);
    EXPECT_TRUE(close_to(actual, reference_attention(shape, sequence, dtype()), 2 * tolerance()))
        << shape.heads << " / " << shape.kv_heads << " heads of " << shape.head_size << ", window " << shape.window;
  }
}

TEST_P(AttentionTest, SurvivesScoresPastTheRangeOfTheExponential) {
  const Attention shape = shape_of(1, 1, 2);
  Sequence sequence(shape, 200, 1);
  std::ranges::fill(sequence.queries.values, 64.0F);
  for (int token = 0; token < 200; ++token) std::fill_n(sequence.keys.row(token), 2, 4.0F * (token - 100.0F));
  const Matrix newest = sequence.values.rounded_to(dtype());
  EXPECT_TRUE(same_bits(AttentionRig(make_backend(), shape).run(sequence, 200), newest));
}

TEST_P(AttentionTest, GivesTheSameBitsForAnyChunksThreadsBlockSizeAndAxisOrder) {
  struct Serving {
    int chunk;
    int threads;
    int block_size;
    AxisOrder order;
  };
  const std::array<Serving, 6> servings{{{1, 1, 16, AxisOrder::kLBHNC},
                                         {7, 3, 32, AxisOrder::kLBNHC},
                                         {16, 2, 48, AxisOrder::kLHBNC},
                                         {129, 5, 80, AxisOrder::kBLHNC},
                                         {50, 1, 144, AxisOrder::kBLNHC},
                                         {274, 2, 320, AxisOrder::kBHLNC}}};
  for (const int window : {0, 37}) {
    const Attention shape = shape_of(6, 2, 24, window);
    const Sequence sequence(shape, 275, 1);
    const Matrix whole = AttentionRig(make_backend(1), shape).run(sequence, 275);
    for (const auto& [chunk, threads, block_size, order] : servings) {
      EXPECT_TRUE(same_bits(AttentionRig(make_backend(threads), shape, block_size, order).run(sequence, chunk), whole))
          << "window " << window << ", chunks of " << chunk;
    }
  }
}

TEST_P(AttentionTest, GivesTheSameBitsWhenThreadsDivideAContext) {
  for (const int window : {0, 1, 200}) {
    const Attention shape = shape_of(4, 1, 40, window);
    Sequence sequence(shape, 420, 1);
    const Matrix whole = AttentionRig(make_backend(1), shape).run(sequence, 420);
    AttentionRig rig(make_backend(3), shape, 16, AxisOrder::kLBHNC);
    for (const Range tokens : {Range{0, 380}, {380, 381}, {381, 388}, {388, 389}, {389, 420}}) {
      rig.step({{&sequence, tokens.begin, tokens.size()}});
    }
    EXPECT_TRUE(same_bits(sequence.output, whole)) << "window " << window;
  }
}

TEST_P(AttentionTest, ChunksCapsAndSinksMatchTheReferenceAndKeepTheirBits) {
  struct Mechanisms {
    int chunk;
    float softcap;
    bool sinks;
  };
  // The last two sinks are past the range of float32's exponential.
  const Matrix sinks{1, 4, {3, -1, 200, -200}};
  for (const auto& [chunk, softcap, has_sinks] :
       std::to_array<Mechanisms>({{37, 0, false}, {1, 0, false}, {0, 1.5F, false}, {0, 0, true}, {200, 50, true}})) {
    SCOPED_TRACE(fmt::format("chunks of {}, cap {}, sinks {}", chunk, softcap, has_sinks));
    Attention shape = shape_of(4, 2, 8, chunk);
    shape.chunked = chunk > 0;
    shape.softcap = softcap;
    const Sequence sequence(shape, 290, 1);
    const auto run = [&](int threads, const std::vector<Range>& steps) {
      std::unique_ptr<Backend> backend = make_backend(threads);
      const std::unique_ptr<Values> loaded = backend->load_values(sinks.source());
      Attention own = shape;
      if (has_sinks) own.sinks = loaded.get();
      AttentionRig rig(std::move(backend), own);
      Sequence served = sequence;
      for (const Range tokens : steps) rig.step({{&served, tokens.begin, tokens.size()}});
      return served.output;
    };
    const Matrix whole = run(1, {{0, 290}});
    const Matrix expected = reference_attention(shape, sequence, dtype(), has_sinks ? &sinks : nullptr);
    EXPECT_TRUE(close_to(whole, expected, 2 * tolerance()));
    // The threads divide the contexts of the short steps.
    EXPECT_TRUE(same_bits(run(3, {{0, 36}, {36, 37}, {37, 197}, {197, 203}, {203, 289}, {289, 290}}), whole));
  }
}

TEST_P(AttentionTest, SparseAttentionMatchesTheReferenceAndKeepsItsBits) {
  const std::vector<std::pair<Attention, int>> cases{{shape_of(4, 2, 8, 0, {18, 5, 3, 1}), 60},
                                                     {shape_of(2, 1, 24, 0, {2, 1, 7, 0}), 140},
                                                     {shape_of(3, 3, 2, 0, {2, 16, 2, 2}), 60},
                                                     {shape_of(40, 1, 2, 0, {2, 3, 2, 1}), 9},
                                                     {shape_of(1, 1, 2, 0, {4, 200, 2, 0}), 620}};
  for (const auto& [shape, tokens] : cases) {
    SCOPED_TRACE(shape.index.block_tokens);
    const Sequence sequence(shape, tokens, 1);
    const Matrix whole = AttentionRig(make_backend(1), shape).run(sequence, tokens);
    EXPECT_TRUE(close_to(whole, reference_attention(shape, sequence, dtype()), 2 * tolerance()));
    for (const int chunk : {1, 37}) {
      EXPECT_TRUE(same_bits(AttentionRig(make_backend(3), shape, 48, AxisOrder::kLBNHC).run(sequence, chunk), whole));
    }
  }
}

TEST_P(AttentionTest, SparseAttentionReadsNoOtherBlock) {
  const Attention shape = shape_of(2, 1, 8, 0, {2, 16, 3, 1});
  Sequence sequence(shape, 300, 1);
  const Matrix clean = AttentionRig(make_backend(), shape).run(sequence, 300);
  const std::vector<int> picked = picked_blocks(shape.index, sequence, 299, 0);
  for (int token = 0; token < 300; ++token) {
    if (std::ranges::count(picked, token / 16) == 0) sequence.values.row(token)[0] = NAN;
  }
  const Matrix spoilt = AttentionRig(make_backend(), shape).run(sequence, 300);
  EXPECT_TRUE(std::equal(clean.row(299), clean.row(300), spoilt.row(299)));
}

TEST_P(AttentionTest, GivesTheSameBitsInAnyBatch) {
  const Attention shape = shape_of(4, 2, 16);
  const std::array originals{Sequence(shape, 150, 1), Sequence(shape, 3, 2), Sequence(shape, 40, 3)};
  auto [a, b, c] = originals;
  AttentionRig rig(make_backend(), shape);
  rig.step({{&a, 0, 131}, {&b, 0, 1}});
  rig.step({{&b, 1, 1}, {&c, 0, 39}, {&a, 131, 1}});
  rig.step({{&c, 39, 1}, {&a, 132, 18}, {&b, 2, 1}});
  EXPECT_TRUE(same_bits(a.output, rig.run(originals[0], 150)));
  EXPECT_TRUE(same_bits(b.output, rig.run(originals[1], 150)));
  EXPECT_TRUE(same_bits(c.output, rig.run(originals[2], 150)));
}

TEST_P(AttentionTest, IgnoresWhatATileHoldsPastThePosition) {
  const Attention shape = shape_of(2, 1, 24);
  const Sequence original(shape, 32, 1);
  Sequence sequence = original;
  for (Matrix* matrix : {&sequence.keys, &sequence.values}) std::fill(matrix->row(19), matrix->row(32), -1e30F);
  AttentionRig rig(make_backend(), shape);
  rig.step({{&sequence, 0, 32}});
  sequence.keys = original.keys;
  sequence.values = original.values;
  for (int position = 19; position < 32; ++position) rig.step({{&sequence, position, 1}});
  EXPECT_TRUE(same_bits(sequence.output, rig.run(original, 32)));
}

TEST_P(AttentionTest, AttendsForTheOutputRowsAlone) {
  const Attention shape = shape_of(4, 2, 8);
  Sequence a(shape, 40, 1);
  Sequence b(shape, 20, 2);
  AttentionRig rig(make_backend(), shape);
  rig.step({{&a, 0, 40}, {&b, 0, 20}});
  const Batch batch{.tokens = std::vector<TokenId>(45),
                    .entries = {{10, 30, {&a.pages, 1}}, {5, 15, {&b.pages, 1}}},
                    .output_rows = {3, 4, 29, 30, 44}};
  const std::array<Chunk, 5> wanted{{{&a, 13, 1}, {&a, 14, 1}, {&a, 39, 1}, {&b, 5, 1}, {&b, 19, 1}}};
  Matrix queries{5, 32};
  Matrix expected{5, 32};
  for (int row = 0; row < 5; ++row) {
    std::copy_n(wanted[row].sequence->queries.row(wanted[row].position), 32, queries.row(row));
    std::copy_n(wanted[row].sequence->output.row(wanted[row].position), 32, expected.row(row));
  }
  Matrix actual{5, 32};
  rig.backend().plan(batch);
  rig.backend().attend(shape, Rows::kOutputs, queries.tensor(), actual.tensor());
  EXPECT_TRUE(same_bits(actual, expected));
}

// The encoding is spelt out here, apart from the kernels, because peers on other machines depend on it.
TEST_P(AttentionTest, WritesTheDocumentedCellsAndNothingElse) {
  const Attention shape = shape_of(1, 1, 24);
  Sequence sequence(shape, 5, 1);
  AttentionRig rig(make_backend(), shape);
  rig.step({{&sequence, 0, 5}});

  const size_t size = size_of(dtype());
  const size_t cell = size * 32 * 16;
  std::vector<std::byte> expected(rig.cache_bytes().size(), std::byte{0xff});
  std::byte* key_cell = &expected[(sequence.pages[0] * 6 + 2) * cell];
  std::fill_n(key_cell, 2 * cell, std::byte{0});
  const auto put = [&](std::byte* start, int term, int column, float value) {
    const uint16_t half = float_to_bfloat16(value);
    if (size == 4) std::memcpy(start + (term * 16 + column) * size, &value, size);
    if (size == 2) std::memcpy(start + (term / 2 * 32 + column * 2 + term % 2) * size, &half, size);
  };
  for (int token = 0; token < 5; ++token) {
    for (int i = 0; i < 24; ++i) {
      put(key_cell, i, token, sequence.keys.row(token)[i]);
      put(key_cell + cell + i / 16 * size * 256, token, i % 16, sequence.values.row(token)[i]);
    }
  }
  EXPECT_TRUE(rig.cache_bytes() == expected);
}

TEST_P(AttentionTest, AFloat8CacheGivesTheBitsOfAPlainOneWithTheRoundedValues) {
  for (const auto& [shape, tokens] : {std::pair{shape_of(4, 2, 24), 150},
                                      {shape_of(2, 1, 2, 21), 150},
                                      {shape_of(2, 1, 80), 35},
                                      {shape_of(2, 1, 8, 0, {4, 8, 3, 1}), 150}}) {
    Sequence sequence(shape, tokens, 1);
    sequence.keys.row(3)[1] = 900;
    sequence.values.row(20)[0] = -3e4F;
    std::fill(sequence.values.row(5), sequence.values.row(6), 0.0F);
    std::for_each(sequence.values.row(0), sequence.values.row(1), [](float& value) { value *= 1e-6F; });
    Sequence rounded = sequence;
    rounded.keys = rounded_to_float8(sequence.keys, shape.head_size);
    rounded.values = rounded_to_float8(sequence.values, shape.head_size);
    const Matrix expected = AttentionRig(make_backend(), shape).run(rounded, tokens);
    for (const int chunk : {1, 37, tokens}) {
      AttentionRig rig(make_backend(chunk % 3 + 1, {.float8_cache = true}), shape, 48, AxisOrder::kLBNHC);
      EXPECT_TRUE(same_bits(rig.run(sequence, chunk), expected)) << shape.head_size << ", chunks of " << chunk;
    }
  }
}

TEST_P(AttentionTest, WritesTheDocumentedFloat8CellsAndSaturates) {
  const Attention shape = shape_of(1, 1, 4);
  Sequence sequence(shape, 2, 1);
  sequence.keys.values = {1, -0.5F, 0.3F, 1e-5F, HUGE_VALF, -HUGE_VALF, 0, 1};
  sequence.values = sequence.keys;
  AttentionRig rig(make_backend(1, {.float8_cache = true}), shape);
  rig.step({{&sequence, 0, 2}});

  // Words of keys are tokens, with elements 0, 2, 1 and 3. Words of values are elements, with tokens 0, 2, 1 and 3.
  std::array<uint32_t, 160> expected{0x00e86270, 0x00fe007e};
  std::ranges::copy(std::array{0x007e0070U, 0x00fe00e8U, 0x00000062U}, &expected[80]);
  for (const int scales : {64, 144}) {
    expected[scales] = ((120 - 7) << 7) * 0x10001;
    expected[scales + 1] = (239 << 7) * 0x10001;
  }
  std::array<uint32_t, 160> actual{};
  std::memcpy(actual.data(), &rig.cache_bytes()[(sequence.pages[0] * 3 + 1) * sizeof(actual)], sizeof(actual));
  EXPECT_EQ(actual, expected);
}

TEST_P(AttentionTest, NormalisesAndRotatesHeads) {
  const auto backend = make_backend();
  const Batch batch{.tokens = {0, 0, 0}, .entries = {{0, 1}, {31000, 2}}};
  const std::array positions{0, 31000, 31001};
  for (const int pairs : {1, 4, 12, 40, 64}) {
    std::vector<float> frequencies(pairs);
    for (int i = 0; i < pairs; ++i) frequencies[i] = static_cast<float>(std::pow(1e4, -1.0 * i / pairs));
    const Matrix gains = Matrix::random(1, 2 * pairs, 1).rounded_to(dtype());
    const auto rope = backend->load_rope(frequencies, 1.25F);
    const auto norm = backend->load_norm(gains.source(), {1e-3F});
    backend->plan(batch);
    for (const bool normalised : {false, true}) {
      Matrix actual = Matrix::random(3, 6 * pairs, 2);
      Matrix expected = normalised ? reference_norm(actual, gains, 1e-3) : actual;
      for (int head = 0; head < 9; ++head) {
        float* x = &expected.values[head * 2 * pairs];
        for (int i = 0; i < pairs; ++i) {
          const double angle = static_cast<float>(positions[head / 3]) * frequencies[i];
          const double first = x[i];
          x[i] = static_cast<float>(1.25 * (first * std::cos(angle) - x[pairs + i] * std::sin(angle)));
          x[pairs + i] = static_cast<float>(1.25 * (first * std::sin(angle) + x[pairs + i] * std::cos(angle)));
        }
      }
      backend->rotate({2 * pairs, normalised ? norm.get() : nullptr, rope.get()}, actual.tensor());
      EXPECT_TRUE(close_to(actual, expected, 1e-6)) << pairs << " pairs";
    }
  }
}

TEST_P(AttentionTest, ATemperatureRisesByStepsWithThePosition) {
  const auto backend = make_backend();
  const Batch batch{.tokens = {0, 0, 0, 0}, .entries = {{8, 3}, {95, 1}}, .output_rows = {0, 1, 3}};
  backend->plan(batch);
  Matrix heads{3, 2, {1, 2, 1, 2, 1, 2}};
  backend->rotate({.head_size = 2, .rows = Rows::kOutputs, .temperature = {.growth = 0.5F, .period = 10, .offset = 1}},
                  heads.tensor());
  EXPECT_TRUE(close_to(heads, {3, 2, {1, 2, 1.3465736F, 2.6931472F, 2.1512925F, 4.3025851F}}, 1e-6));
}

TEST_P(AttentionTest, OnePassGivesTheBitsOfRotatingAndWritingApartAndLayersShareOnlyLikeSchedules) {
  const Attention shape = shape_of(6, 2, 24);
  const Matrix gains = Matrix::random(1, 24, 5);
  const auto run = [&](int threads, bool apart) {
    AttentionRig rig(make_backend(threads), shape);
    Backend& backend = rig.backend();
    Sequence sequence(shape, 300, 1);
    rig.step({{&sequence, 0, 299}});
    const Batch batch{.tokens = std::vector<TokenId>(23), .entries = {{277, 23, {&sequence.pages, 1}}}};
    const auto norm = backend.load_norm(gains.source(), {1e-6F});
    const auto rope = backend.load_rope(std::vector<float>(8, 0.3F), 1);
    const Rotation of_keys{24, norm.get(), rope.get()};
    const Rotation of_queries{.head_size = 24, .rope = rope.get(), .interleaved = true, .temperature = {0.5F, 7}};
    const auto last_rows = [](Matrix& matrix, int count) { return matrix.tensor().slice_rows(300 - count, count); };
    const Tensor queries = last_rows(sequence.queries, 23);
    const Tensor keys = last_rows(sequence.keys, 23);
    backend.plan(batch);
    if (apart) {
      backend.rotate(of_queries, queries);
      backend.rotate(of_keys, keys);
      backend.write_cache(shape, keys, last_rows(sequence.values, 23));
    } else {
      backend.rotate_and_write_cache(shape, of_queries, queries, of_keys, keys, last_rows(sequence.values, 23));
    }
    // With 64 threads, each of these divides its contexts.
    Matrix output{3 * 23, queries.columns};
    for (int turn = 0; const int window : {0, 150, 0}) {
      Attention layer = shape;
      layer.window = window;
      if (apart) backend.plan(batch);
      backend.attend(layer, Rows::kAll, queries, output.tensor().slice_rows(23 * turn++, 23));
    }
    return std::pair(output, rig.cache_bytes());
  };
  const auto [expected, expected_cache] = run(1, /*apart=*/true);
  for (const int threads : {2, 64}) {
    const auto [output, cache] = run(threads, /*apart=*/false);
    EXPECT_TRUE(same_bits(output, expected)) << threads << " threads";
    EXPECT_TRUE(cache == expected_cache) << threads << " threads";
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, AttentionTest, KernelTest::choices(), KernelTest::name);

}  // namespace
}  // namespace estafet
