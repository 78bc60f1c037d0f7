#include "cuda/encoder_ops.h"

#include <algorithm>
#include <numbers>
#include <vector>

#include "base/error.h"
#include "cuda/kernels/encoder_arguments.h"

namespace estafet::cuda {

static_assert(kSegmentHeadSizes.back() == kLargestSegmentHead);

void GpuEncoderOps::attend(const SegmentAttention& attention, std::span<const Range> segments, Tensor queries,
                           Tensor keys, Tensor values, Tensor output) {
  ESTAFET_CHECK(attention.head_size % 2 == 0 && attention.head_size <= kLargestSegmentHead);
  ESTAFET_CHECK(output.columns == attention.heads * attention.head_size);
  for (const Tensor& input : {queries, keys, values}) {
    ESTAFET_CHECK(input.dtype == DType::kFloat32 && input.rows == output.rows && input.columns == output.columns);
  }
  std::vector<SegmentTile> tiles;
  for (const Range segment : segments) {
    ESTAFET_CHECK(segment.begin >= 0 && segment.end <= output.rows);
    for (int position = 0; position < segment.size(); position += kSegmentTileQueries) {
      tiles.push_back({{segment.begin, segment.size()}, position});
    }
  }
  const auto* padded = std::ranges::lower_bound(kSegmentHeadSizes, attention.head_size);
  heads_.launch();
  queue_.launch(
      kSegmentAttention + static_cast<int>(padded - kSegmentHeadSizes.begin()), count_of(tiles) * attention.heads,
      segment_shared_bytes(*padded),
      SegmentAttentionArguments{.queries = matrix_of(queries),
                                .keys = matrix_of(keys),
                                .values = matrix_of(values),
                                .output = matrix_of(output),
                                .tiles = queue_.upload<SegmentTile>(tiles, CommandQueue::Upload::kVarying),
                                .heads = attention.heads,
                                .head_size = attention.head_size,
                                .reach = attention.reach == 0 ? output.rows : std::min(attention.reach, output.rows),
                                .scale = attention.scale * std::numbers::log2e_v<float>});
}

void GpuEncoderOps::rotate(int head_size, Tensor turns, Tensor heads) {
  ESTAFET_CHECK(turns.rows == heads.rows && turns.columns <= head_size && heads.columns % head_size == 0);
  heads_.launch();
  queue_.launch(
      kTurnHeads, heads.rows, 0,
      TurnHeadsArguments{matrix_of(turns), matrix_of(heads), turns.columns / 2, head_size, heads.columns / head_size});
}

void GpuEncoderOps::add_rows(const Values& table, std::span<const int> indices, Tensor hidden) {
  ESTAFET_CHECK(hidden.rows == count_of(indices));
  elementwise_.add_rows(table, queue_.upload<int32_t>(indices, CommandQueue::Upload::kVarying), hidden);
}

void GpuEncoderOps::average(std::span<const Range> segments, Tensor input, Tensor output) {
  ESTAFET_CHECK(output.rows == count_of(segments) && output.columns == input.columns);
  std::vector<RowSpan> spans;
  spans.reserve(segments.size());
  for (const Range rows : segments) {
    ESTAFET_CHECK(!rows.empty() && rows.begin >= 0 && rows.end <= input.rows);
    spans.push_back({rows.begin, rows.size()});
  }
  heads_.launch();
  queue_.launch(kAverageRows, output.rows * ceil_div(output.columns, kRowThreads), 0,
                AverageRowsArguments{matrix_of(input), matrix_of(output),
                                     queue_.upload<RowSpan>(spans, CommandQueue::Upload::kVarying), output.columns});
}

}  // namespace estafet::cuda
