#include "model/layers/pass.h"

#include <algorithm>
#include <utility>

namespace estafet {

Tensor Pass::own_columns(Tensor whole) const {
  const Range own = sharding_.tensor.share_of(whole.columns);
  return whole.slice_columns(own.begin, own.size());
}

void Pass::gather_columns(Tensor whole) {
  const auto [rank, ranks] = sharding_.tensor;
  if (ranks == 1 || whole.rows == 0) return;
  std::vector<int64_t> edges{0};
  for (int other = 0; other < ranks; ++other) {
    edges.push_back(int64_t{whole.rows} * Place{other, ranks}.share_of(whole.columns).end);
  }
  host_.resize(std::max<size_t>(host_.size(), edges.back()));
  backend_.download(own_columns(whole), host_.data() + edges[rank]);
  exchange(edges);
  for (int other = 0; other < ranks; ++other) {
    const Range columns = Place{other, ranks}.share_of(whole.columns);
    if (other != rank) backend_.upload(host_.data() + edges[other], whole.slice_columns(columns.begin, columns.size()));
  }
}

void Pass::embed(const Linear& table, int table_rows, std::span<const TokenId> rows, Tensor output) {
  const auto [rank, ranks] = sharding_.tensor;
  if (ranks == 1) {
    backend_.embed(table, rows, output);
    return;
  }
  std::vector<int> order;  // the output's rows, by the rank that holds them
  std::vector<TokenId> own;
  std::vector<int64_t> edges{0};
  for (int holder = 0; holder < ranks; ++holder) {
    const Range held = Place{holder, ranks}.share_of(table_rows);
    for (int row = 0; row < count_of(rows); ++row) {
      if (rows[row] < held.begin || rows[row] >= held.end) continue;
      order.push_back(row);
      if (holder == rank) own.push_back(rows[row] - held.begin);
    }
    edges.push_back(std::ssize(order) * output.columns);
  }
  host_.resize(std::max<size_t>(host_.size(), edges.back()));
  backend_.embed(table, own, output.slice_rows(0, count_of(own)));
  backend_.download(output.slice_rows(0, count_of(own)), host_.data() + edges[rank]);
  exchange(std::move(edges));
  for (int64_t index = 0; index < std::ssize(order); ++index) {
    backend_.upload(host_.data() + index * output.columns, output.slice_rows(order[index], 1));
  }
}

void Pass::start_step(const Batch& batch) {
  batch_ = &batch;
  rows_ = Rows::kAll;
  kept_slots_ = next_slot_ = 0;
  backend_.plan(batch);
}

Tensor Pass::output_rows_of(Tensor all) {
  const Tensor outputs = buffer(count_of(batch_->output_rows), all.columns);
  backend_.gather_outputs(all, outputs);
  return outputs;
}

void Pass::send(Pipe& pipe, Tensor values) {
  host_.resize(int64_t{values.rows} * values.columns);
  backend_.download(values, host_.data());
  pipe.send(std::as_bytes(std::span(host_)));
}

void Pass::receive(Pipe& pipe, Tensor values) {
  host_.resize(int64_t{values.rows} * values.columns);
  pipe.receive(std::as_writable_bytes(std::span(host_)));
  backend_.upload(host_.data(), values);
}

void Pass::exchange(std::vector<int64_t> edges) {
  const std::span<float> values = std::span(host_).first(edges.back());
  for (int64_t& edge : edges) edge *= sizeof(float);
  peers_.tensor->all_gather(std::as_writable_bytes(values), edges);
}

}  // namespace estafet
