#include <numbers>

#include "cuda/mixers/mixers.h"

namespace estafet::cuda {

void GpuSparseOps::attend(const Attention& attention, Rows rows, Tensor index_queries, Tensor queries, Tensor output) {
  const BlockIndex& index = attention.index;
  ESTAFET_CHECK(index_queries.columns == attention.kv_heads * index.head_size);
  ESTAFET_CHECK(index.block_tokens > 0 && index.kept_blocks > 0 && index.local_blocks <= index.kept_blocks);
  const int columns = attention.kv_heads * index.kept_blocks;
  context_.queue.reserve(blocks_, sizeof(int32_t) * queries.rows * columns);
  const Tensor blocks{blocks_.data(), DType::kInt32, queries.rows, columns, columns};
  selector_.select({.keys = context_.plan.cells(attention.layer, kIndexPart),
                    .form = {.candidate_rows = index.block_tokens,
                             .kept = index.kept_blocks,
                             .local = index.local_blocks,
                             .lists = attention.kv_heads,
                             .per_head = 1},
                    .encoding = RowEncoding::kTile,
                    .size = index.head_size},
                   rows, index_queries, blocks);
  attend_list(attention, rows, {.columns = index.kept_blocks, .group_size = index.block_tokens, .list_per_head = 1},
              blocks, queries, output);
}

void GpuSparseOps::attend_groups(const Attention& attention, Rows rows, Tensor selection, int group_size,
                                 Tensor queries, Tensor output) {
  ESTAFET_CHECK(selection.columns > 0 && selection.rows == queries.rows);
  attend_list(attention, rows, {.group_size = group_size, .tail = 1}, selection, queries, output);
}

void GpuSparseOps::attend_list(const Attention& attention, Rows rows, const RowListForm& form, Tensor selection,
                               Tensor queries, Tensor output) {
  const CellGrid keys = context_.plan.cells(attention.layer, kKeyPart);
  const CellGrid values = context_.plan.cells(attention.layer, kValuePart);
  ESTAFET_CHECK(keys.page_stride == values.page_stride && keys.row_stride == values.row_stride &&
                keys.head_stride == values.head_stride);
  ESTAFET_CHECK(attention.window == 0 && attention.softcap == 0 && attention.sinks == nullptr);
  attention_.attend({.lists = {list_of_rows(keys, form, selection)},
                     .value_offset = values.base.address - keys.base.address,
                     .encoding = context_.format.float8 ? RowEncoding::kTileFloat8 : RowEncoding::kTile,
                     .list_count = 1,
                     .kv_heads = attention.kv_heads,
                     .group = attention.heads / attention.kv_heads,
                     .key_size = attention.head_size,
                     .value_size = attention.head_size,
                     .scale = attention.scale * std::numbers::log2e_v<float>},
                    rows, queries, output);
}

}  // namespace estafet::cuda
