#include "model/vision/patches.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"

namespace estafet {
namespace {

struct TableTap {
  int index = 0;
  float weight = 0;
};

// The first and the last patch lie on the table's ends, so a table of the picture's size is read as it is.
std::array<TableTap, 2> table_taps(int patch, int patches, int side) {
  const float place = static_cast<float>(patch * (side - 1)) / static_cast<float>(std::max(patches - 1, 1));
  const int before = std::min(static_cast<int>(place), side - 1);
  const float past = place - static_cast<float>(before);
  return {{{before, 1 - past}, {std::min(before + 1, side - 1), past}}};
}

}  // namespace

Patches::Patches(const TowerConfig& config, const Picture& picture)
    : config_(config),
      picture_(picture),
      rows_(picture.size.height / config.patch_size),
      columns_(picture.size.width / config.patch_size) {
  const int merge = config.merge;
  ESTAFET_CHECK(rows_ % merge == 0 && columns_ % merge == 0);
  places_.reserve(rows_ * columns_);
  for (int top = 0; top < rows_; top += merge) {
    for (int left = 0; left < columns_; left += merge) {
      for (int index = 0; index < merge * merge; ++index) {
        places_.push_back({top + index / merge, left + index % merge});
      }
    }
  }
}

std::vector<float> Patches::pixels(int first, int count) const {
  std::array<std::array<float, 256>, Picture::kChannels> levels{};
  for (int channel = 0; channel < Picture::kChannels; ++channel) {
    for (int byte = 0; float& level : levels[channel]) {
      level = (static_cast<float>(byte++ * config_.rescale) - config_.mean[channel]) / config_.deviation[channel];
    }
  }
  const int side = config_.patch_size;
  std::vector<float> values(int64_t{count} * values_of_each(config_));
  float* next = values.data();
  for (const auto [row, column] : std::span(places_).subspan(first, count)) {
    for (int plane = 0; plane < Picture::kChannels * config_.frames; ++plane) {
      const int channel = plane / config_.frames;
      for (int y = row * side; y < (row + 1) * side; ++y) {
        const uint8_t* bytes = picture_.at(column * side, y) + channel;
        for (int x = 0; x < side; ++x) *next++ = levels[channel][bytes[x * Picture::kChannels]];
      }
    }
  }
  return values;
}

std::vector<float> Patches::positions(std::span<const float> table, int first, int count) const {
  const int size = config_.hidden_size;
  const int side = config_.table_side;
  std::vector<float> values(int64_t{count} * size);
  for (int64_t index = 0; index < count; ++index) {
    const auto [row, column] = places_[first + index];
    float* sum = &values[index * size];
    for (const TableTap down : table_taps(row, rows_, side)) {
      for (const TableTap across : table_taps(column, columns_, side)) {
        const float weight = down.weight * across.weight;
        if (weight == 0) continue;
        const float* learned = &table[(int64_t{down.index} * side + across.index) * size];
        for (int element = 0; element < size; ++element) sum[element] += weight * learned[element];
      }
    }
  }
  return values;
}

std::vector<float> Patches::turns() const {
  const int pairs = config_.hidden_size / config_.heads / 2;
  const int of_an_axis = pairs / 2;
  std::vector<float> frequencies(of_an_axis);
  for (int pair = 0; pair < of_an_axis; ++pair) {
    const float exponent = static_cast<float>(pair) / static_cast<float>(of_an_axis);
    frequencies[pair] = 1 / static_cast<float>(std::pow(config_.rope_theta, double{exponent}));
  }
  std::vector<float> turns(places_.size() * 2 * pairs);
  for (float* next = turns.data(); const auto [row, column] : places_) {
    for (int pair = 0; pair < pairs; ++pair) {
      const double angle = static_cast<float>(pair < of_an_axis ? row : column) * frequencies[pair % of_an_axis];
      next[pair] = static_cast<float>(std::cos(angle));
      next[pairs + pair] = static_cast<float>(std::sin(angle));
    }
    next += 2 * pairs;
  }
  return turns;
}

}  // namespace estafet
