#pragma once

#include "backend/float8_code.h"
#include "backend/rope_axis.h"
#include "cuda/kernels/common-inl.h"

// What happens to queries, keys and values between their product and attention.
namespace estafet::cuda {

// A block for each token. It runs once a step, for all layers.
struct RopeTable {
  using Arguments = RopeTableArguments;
  static constexpr int kThreads = 64;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const Global<float> turns = arguments.turns + int64_t{2} * block_index() * arguments.pairs;
    for (int pair = thread_index(); pair < arguments.pairs; pair += kThreads) {
      const int axis = rope_axis(pair, arguments.row_section, arguments.column_section);
      const int position = arguments.positions[block_index() * arguments.axes + axis];
      // The angle is rounded to float32, as it was in training.
      const double angle = static_cast<float>(position - arguments.lag) * arguments.inverse_frequencies[pair];
      turns[pair] = static_cast<float>(cos(angle)) * arguments.scale;
      turns[arguments.pairs + pair] = static_cast<float>(sin(angle)) * arguments.scale;
    }
  }
};

// A warp for each head of each row.
template <int kMostElements>
class Heads {
 public:
  using Arguments = HeadsArguments;
  static constexpr int kThreads = kRowThreads;
  static constexpr int kLeastBlocks = 1;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int task = block_index() * (kThreads / kWarpSize) + warp_index();
    if (task >= arguments.tasks) return;
    const int row = task / arguments.heads_per_row;
    int head = task % arguments.heads_per_row;
    int index = 0;
    while (head >= arguments.groups[index].count) head -= arguments.groups[index++].count;
    const HeadGroup& group = arguments.groups[index];
    const int token = arguments.token_of_row ? arguments.token_of_row[row] : row;
    const int size = arguments.head_size;
    const Global<float> elements = group.heads.data.as<float>() + int64_t{row} * group.heads.stride + head * size;

    float values[kPerLane];
    ESTAFET_UNROLL
    for (int i = 0; i < kPerLane; ++i) values[i] = element_of(i) < size ? elements[element_of(i)] : 0;
    if (group.norm.gains || group.turns) {
      transform(group, elements, token, size, values);
      sync_warp();  // the other lanes have read this one's elements
      ESTAFET_UNROLL
      for (int i = 0; i < kPerLane; ++i) {
        if (element_of(i) < size) elements[element_of(i)] = values[i];
      }
    }
    if (!group.cells.base) return;
    const TokenPlace place = arguments.places[token];
    const int position = arguments.positions[token];
    const Global<std::byte> cell = cell_of(group.cells, group.cells.tables[place.entry], position / kCellTokens, head);
    if (group.is_float8) {
      write_float8_cell(group, cell, position % kCellTokens, place.zeroed_after, size, values);
    } else {
      write_cell(group, cell.as<uint16_t>(), position % kCellTokens, place.zeroed_after, size, values);
    }
  }

 private:
  static constexpr int kPerLane = kMostElements / kWarpSize;

  static ESTAFET_DEVICE int element_of(int i) { return i * kWarpSize + lane_index(); }

  static ESTAFET_DEVICE void transform(const HeadGroup& group, Global<float> elements, int token, int size,
                                       float (&values)[kPerLane]) {
    float factor = 1;
    if (group.norm.gains) {
      float squares = 0;
      ESTAFET_UNROLL
      for (const float value : values) squares = fmaf(value, value, squares);
      factor = inverse_rms(sum_of_lanes<kWarpSize>(squares), group.norm);
    }
    const auto normed = [&](int element, float value) {
      return group.norm.gains ? value * factor * group.norm.gains[element] : value;
    };
    ESTAFET_UNROLL
    for (int i = 0; i < kPerLane; ++i) {
      const int element = element_of(i);
      if (element >= size) continue;
      values[i] = normed(element, values[i]);
      const int turned = element - group.first_turned;
      if (turned < 0 || turned >= 2 * group.pairs) continue;
      const bool second = group.interleaved ? turned % 2 == 1 : turned >= group.pairs;
      const int distance = group.interleaved ? 1 : group.pairs;
      const int partner = second ? element - distance : element + distance;
      const int pair = group.interleaved ? turned / 2 : turned - (second ? group.pairs : 0);
      const Global<const float> turns = group.turns + int64_t{2} * token * group.pairs;
      const float sine = turns[group.pairs + pair] * (second ? group.sine_sign : -group.sine_sign);
      values[i] = fmaf(normed(partner, elements[partner]), sine, values[i] * turns[pair]);
    }
  }

  // A 32-bit word of a key's cell has two elements of one token, and that of a value's has one element of two tokens.
  static ESTAFET_DEVICE int index_in_cell(bool is_value, int token, int element) {
    constexpr int kLine = 2 * kCellTokens;
    if (!is_value) return element / 2 * kLine + 2 * token + element % 2;
    return element / kCellBlockElements * (kCellBlockBytes / 2) + token / 2 * kLine +
           2 * (element % kCellBlockElements) + token % 2;
  }

  static ESTAFET_DEVICE void write_cell(const HeadGroup& group, Global<uint16_t> cell, int token, int zeroed_after,
                                        int size, const float (&values)[kPerLane]) {
    ESTAFET_UNROLL
    for (int i = 0; i < kPerLane; ++i) {
      if (element_of(i) >= round_up(size, int{kCellBlockElements})) continue;
      cell[index_in_cell(group.is_value, token, element_of(i))] = to_bfloat16(values[i]);
      for (int later = token + 1; later <= token + zeroed_after; ++later) {
        cell[index_in_cell(group.is_value, later, element_of(i))] = 0;
      }
    }
  }

  // A line of codes stands for two lines of bfloat16: the low byte of each half is the first's.
  static ESTAFET_DEVICE int index_of_code(bool is_value, int token, int element) {
    constexpr int kLine = 2 * kCellTokens;
    const int index = index_in_cell(is_value, token, element);
    return index / (2 * kLine) * (2 * kLine) + index % kLine * 2 + index / kLine % 2;
  }

  static ESTAFET_DEVICE void write_float8_cell(const HeadGroup& group, Global<std::byte> cell, int token,
                                               int zeroed_after, int size, const float (&values)[kPerLane]) {
    uint32_t largest = 0;
    ESTAFET_UNROLL
    for (const float value : values) largest = greater(largest, static_cast<uint32_t>(magnitude_bits(value)));
    const int32_t bias = float8_bias(static_cast<int32_t>(largest_of_lanes<kWarpSize>(largest)));
    ESTAFET_UNROLL
    for (int i = 0; i < kPerLane; ++i) {
      if (element_of(i) >= round_up(size, int{kCellBlockElements})) continue;
      cell[index_of_code(group.is_value, token, element_of(i))] = std::byte{float8_code(values[i], bias)};
      for (int later = token + 1; later <= token + zeroed_after; ++later) {
        cell[index_of_code(group.is_value, later, element_of(i))] = {};
      }
    }
    if (lane_index() > zeroed_after) return;
    const Global<uint32_t> scales = (cell + (group.cells.cell_bytes - kCellScaleBytes)).as<uint32_t>();
    scales[token + lane_index()] = lane_index() == 0 ? float8_scale_word(bias) : 0;
  }
};

}  // namespace estafet::cuda
