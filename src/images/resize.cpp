#include "images/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace estafet::images {
namespace {

// With a byte's 8 bits, that leaves 2 for the filters that overshoot.
constexpr int kWeightBits = 22;
constexpr int32_t kHalf = 1 << (kWeightBits - 1);

double radius_of(Filter filter) {
  if (filter == Filter::kLanczos) return 3;
  return filter == Filter::kBicubic ? 2 : 1;
}

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double filter_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::kBilinear) return 1 - x;
  if (filter == Filter::kLanczos) return sinc(x) * sinc(x / 3);
  // Catmull-Rom.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

// The inputs that make one output, along one axis.
struct Taps {
  int first = 0;
  std::vector<int32_t> weights;
};

// To shrink, the filter is stretched so that every input counts.
std::vector<Taps> find_taps(int inputs, int outputs, Filter filter) {
  const double step = static_cast<double>(inputs) / outputs;
  const double stretch = std::max(step, 1.0);
  const double reach = radius_of(filter) * stretch;
  std::vector<Taps> all(outputs);
  std::vector<double> weights;
  for (int output = 0; output < outputs; ++output) {
    const double centre = (output + 0.5) * step;
    Taps& taps = all[output];
    taps.first = std::max(static_cast<int>(std::floor(centre - reach + 0.5)), 0);
    weights.clear();
    const int end = std::min(static_cast<int>(std::floor(centre + reach + 0.5)), inputs);
    for (int input = taps.first; input < end; ++input) {
      weights.push_back(filter_at(filter, (input - centre + 0.5) * (1 / stretch)));
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights) {
      taps.weights.push_back(static_cast<int32_t>(std::lround(weight / total * (1 << kWeightBits))));
    }
  }
  return all;
}

uint8_t to_byte(int32_t sum) { return static_cast<uint8_t>(std::clamp(sum >> kWeightBits, 0, 255)); }

Picture with_width(Picture input, int width, Filter filter) {
  if (width == input.size.width) return input;
  const std::vector<Taps> columns = find_taps(input.size.width, width, filter);
  Picture output = Picture::blank({width, input.size.height});
  uint8_t* next = output.bytes.data();
  for (int y = 0; y < input.size.height; ++y) {
    for (const auto& [first, weights] : columns) {
      std::array<int32_t, Picture::kChannels> sums{kHalf, kHalf, kHalf};
      const uint8_t* source = input.at(first, y);
      for (const int32_t weight : weights) {
        for (int32_t& sum : sums) sum += weight * *source++;
      }
      for (const int32_t sum : sums) *next++ = to_byte(sum);
    }
  }
  return output;
}

Picture with_height(Picture input, int height, Filter filter) {
  if (height == input.size.height) return input;
  Picture output = Picture::blank({input.size.width, height});
  const int count = input.size.width * Picture::kChannels;
  std::vector<int32_t> sums;
  for (int y = 0; const auto& [first, weights] : find_taps(input.size.height, height, filter)) {
    sums.assign(count, kHalf);
    for (int row = first; const int32_t weight : weights) {
      const uint8_t* source = input.at(0, row++);
      for (int index = 0; index < count; ++index) sums[index] += weight * source[index];
    }
    std::ranges::transform(sums, output.at(0, y++), to_byte);
  }
  return output;
}

}  // namespace

// Each pass rounds, so their order is part of the result. This is Pillow 13's.
Picture resize(Picture picture, PictureSize size, Filter filter) {
  const int fewer_rows = picture.size.height - size.height;
  if (fewer_rows > std::max(2 * (picture.size.width - size.width), 0)) {
    return with_width(with_height(std::move(picture), size.height, filter), size.width, filter);
  }
  return with_height(with_width(std::move(picture), size.width, filter), size.height, filter);
}

}  // namespace estafet::images
