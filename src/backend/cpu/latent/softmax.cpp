#include "backend/cpu/latent/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace estafet::cpu::latent {
namespace {

// Finite, so that a span with nothing visible subtracts no infinity from another.
constexpr float kNoMaximum = std::numeric_limits<float>::lowest();

}  // namespace

int64_t PartialSoftmax::floats(int value_size) {
  return int64_t{kTaskQueries} * (1 + kMaxLanes + round_up(value_size, kTileColumns));
}

PartialSoftmax::PartialSoftmax(const Kernels& kernels, int value_size, float* memory)
    : kernels_(kernels),
      value_size_(value_size),
      stride_(round_up(value_size, kTileColumns)),
      maxima_(memory),
      totals_(maxima_ + kTaskQueries),
      sums_(totals(kTaskQueries)) {}

void PartialSoftmax::clear(int query) const {
  maxima_[query] = kNoMaximum;
  std::fill_n(totals(query), kMaxLanes, 0.0F);
  std::fill_n(sums(query), stride_, 0.0F);
}

void PartialSoftmax::add_sink(int query, float score) const {
  maxima_[query] = score;
  *totals(query) = 1;
}

void PartialSoftmax::merge(int query, const PartialSoftmax& later) const {
  if (later.maxima_[query] == kNoMaximum) return;
  const float maximum = std::max(later.maxima_[query], maxima_[query]);
  const float own_factor = std::exp2(maxima_[query] - maximum);
  const float later_factor = std::exp2(later.maxima_[query] - maximum);
  const auto blend = [&](float* own, const float* other, int count) {
    kernels_.scale(own, count, own_factor, nullptr, own, /*accumulate=*/false);
    kernels_.scale(other, count, later_factor, nullptr, own, /*accumulate=*/true);
  };
  maxima_[query] = maximum;
  blend(totals(query), later.totals(query), kMaxLanes);
  blend(sums(query), later.sums(query), value_size_);
}

void PartialSoftmax::finish(int query, float* output) const {
  kernels_.divide_by_total(sums(query), totals(query), value_size_, output);
}

SoftmaxSpan PartialSoftmax::span(Range tile, int blocks, const float* scores, std::byte* weights) const {
  return {.rows = tile.size(),
          .blocks = blocks,
          .scores = scores,
          .scores_stride = kSpanRows,
          .weights = weights,
          .maxima = maxima_ + tile.begin,
          .totals = totals(tile.begin),
          .sums = sums(tile.begin),
          .sums_stride = stride_};
}

}  // namespace estafet::cpu::latent
