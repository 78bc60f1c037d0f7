#include "model/layers/pass.h"

#include <algorithm>
#include <utility>

namespace estafet {
namespace {

Tensor share_of_columns(Place place, Tensor whole) {
  const Range own = place.share_of(whole.columns);
  return whole.slice_columns(own.begin, own.size());
}

Tensor share_of_rows(Place place, Tensor whole) {
  const Range own = place.share_of(whole.rows);
  return whole.slice_rows(own.begin, own.size());
}

}  // namespace

Tensor Pass::own_columns(Tensor whole) const { return share_of_columns(sharding_.tensor, whole); }
void Pass::gather_columns(Tensor whole) { gather(whole, share_of_columns); }
Tensor Pass::own_rows(Tensor whole) const { return share_of_rows(sharding_.tensor, whole); }
void Pass::gather_rows(Tensor whole) { gather(whole, share_of_rows); }

std::span<float> Pass::host_memory(int64_t count) {
  host_.resize(std::max<size_t>(host_.size(), count));
  return std::span(host_).first(count);
}

void Pass::gather(Tensor whole, Tensor (*share_of)(Place, Tensor)) {
  const auto [rank, ranks] = sharding_.tensor;
  if (ranks == 1 || whole.rows == 0) return;
  std::vector<int64_t> edges{0};
  for (int other = 0; other < ranks; ++other) {
    const Tensor share = share_of({other, ranks}, whole);
    edges.push_back(edges.back() + int64_t{share.rows} * share.columns);
  }
  float* host = host_memory(edges.back()).data();
  backend_.download(share_of(sharding_.tensor, whole), host + edges[rank]);
  exchange(edges);
  for (int other = 0; other < ranks; ++other) {
    if (other != rank) backend_.upload(host + edges[other], share_of({other, ranks}, whole));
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
  float* host = host_memory(edges.back()).data();
  backend_.embed(table, own, output.slice_rows(0, count_of(own)));
  backend_.download(output.slice_rows(0, count_of(own)), host + edges[rank]);
  exchange(std::move(edges));
  for (int64_t index = 0; index < std::ssize(order); ++index) {
    backend_.upload(host + index * output.columns, output.slice_rows(order[index], 1));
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
  const std::span<float> host = host_memory(int64_t{values.rows} * values.columns);
  backend_.download(values, host.data());
  pipe.send(std::as_bytes(host));
}

void Pass::receive(Pipe& pipe, Tensor values) {
  const std::span<float> host = host_memory(int64_t{values.rows} * values.columns);
  pipe.receive(std::as_writable_bytes(host));
  backend_.upload(host.data(), values);
}

void Pass::exchange(std::vector<int64_t> edges) {
  const std::span<float> values = std::span(host_).first(edges.back());
  for (int64_t& edge : edges) edge *= sizeof(float);
  peers_.tensor->all_gather(std::as_writable_bytes(values), edges);
}

}  // namespace estafet
