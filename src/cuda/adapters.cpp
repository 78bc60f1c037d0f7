#include "cuda/adapters.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"

namespace estafet::cuda {
namespace {

// An adapter's memory, as it is put together on the host.
class AdapterImage {
 public:
  static int64_t bytes_for(std::span<const LinearUpdates> linears) {
    int64_t bytes = padded<AdaptedLinear>(std::ssize(linears));
    for (const LinearUpdates& linear : linears) {
      bytes += padded<DeviceUpdate>(std::ssize(linear.updates));
      for (const auto& [first, down, up] : linear.updates) {
        bytes += padded<uint16_t>(down.columns) * down.rows + padded<uint16_t>(up.rows * up.columns);
      }
    }
    return bytes;
  }

  AdapterImage(std::span<const LinearUpdates> linears, const Allocation& memory)
      : memory_(memory), bytes_(memory.size()), used_(padded<AdaptedLinear>(std::ssize(linears))) {
    for (int index = 0; index < count_of(linears); ++index) {
      const AdaptedLinear linear = add_linear(linears[index].updates);
      std::memcpy(&bytes_[index * sizeof linear], &linear, sizeof linear);
    }
  }

  const std::vector<std::byte>& bytes() const { return bytes_; }

 private:
  template <typename T>
  static int64_t padded(int64_t count) {
    return round_up<int64_t>(count * sizeof(T), kCopyBytes);
  }

  template <typename T>
  Global<const T> take(int64_t count) {
    return (memory_.as<std::byte>() + std::exchange(used_, used_ + padded<T>(count))).template as<const T>();
  }

  template <typename T>
  Global<const T> add(std::span<const T> values) {
    std::ranges::copy(std::as_bytes(values), bytes_.begin() + used_);
    return take<T>(std::ssize(values));
  }

  AdaptedLinear add_linear(std::span<const LowRankUpdate> updates) {
    AdaptedLinear linear{.down = take<uint16_t>(0), .count = count_of(updates)};
    for (const LowRankUpdate& update : updates) {
      for (int64_t rank = 0; rank < update.down.rows; ++rank) add<uint16_t>(read_as_bfloat16(update.down, rank, 1));
    }
    std::vector<DeviceUpdate> added;
    added.reserve(updates.size());
    for (const auto& [first, down, up] : updates) {
      ESTAFET_CHECK(down.rows == up.columns);
      const std::vector<uint16_t> values = read_as_bfloat16(up, 0, up.rows);
      std::vector<uint16_t> turned(values.size());
      for (int64_t row = 0; row < up.rows; ++row) {
        for (int64_t rank = 0; rank < up.columns; ++rank) {
          turned[rank * up.rows + row] = values[row * up.columns + rank];
        }
      }
      added.push_back(
          {add<uint16_t>(turned), first, static_cast<int>(up.rows), linear.ranks, static_cast<int>(down.rows)});
      linear.ranks += added.back().rank;
    }
    linear.updates = add<DeviceUpdate>(added);
    return linear;
  }

  const Allocation& memory_;
  std::vector<std::byte> bytes_;
  int64_t used_;
};

}  // namespace

std::unique_ptr<LoadedAdapter> Adapters::load(std::span<const LinearUpdates> linears) {
  auto adapter = std::make_unique<Resident>(queue_);
  adapter->memory = Allocation(queue_.device(), MemoryKind::kDevice, AdapterImage::bytes_for(linears));
  const AdapterImage image(linears, adapter->memory);
  copier_.upload(image.bytes(), adapter->memory.as<std::byte>());
  for (int index = 0; index < count_of(linears); ++index) {
    int ranks = 0;
    for (const LowRankUpdate& update : linears[index].updates) ranks += static_cast<int>(update.down.rows);
    if (ranks > 0) adapter->places[linears[index].linear] = {index, ranks};
  }
  return adapter;
}

void Adapters::start_step() {
  in_step_.clear();
  for (const TokenRun& run : plan_.runs(Rows::kAll)) {
    const auto* adapter = static_cast<const Resident*>(plan_.entry_of(run).adapter);
    if (adapter != nullptr && std::ranges::count(in_step_, adapter) == 0) in_step_.push_back(adapter);
  }
  if (in_step_.empty()) return;
  of_all_rows_ = upload_tiles(Rows::kAll);
  of_outputs_ = upload_tiles(Rows::kOutputs);
}

// Sequences share no tile, so that the number of tiles follows from the step's shape alone.
Adapters::Tiles Adapters::upload_tiles(Rows rows) {
  std::vector<AdapterTile> tiles;
  for (const TokenRun& run : plan_.runs(rows)) {
    const auto* adapter = static_cast<const Resident*>(plan_.entry_of(run).adapter);
    for (int done = 0; done < run.count; done += kAdapterTileRows) {
      tiles.push_back({.first_row = run.row + done, .rows = std::min(kAdapterTileRows, run.count - done)});
      if (adapter != nullptr) tiles.back().linears = adapter->memory.as<const AdaptedLinear>();
    }
  }
  return {queue_.upload<AdapterTile>(tiles, CommandQueue::Upload::kSteady), count_of(tiles)};
}

bool Adapters::run(const DeviceLinear& linear, Tensor input, Tensor output, const LinearOptions& options) {
  AdapterWork work;
  for (const Resident* adapter : in_step_) {
    const auto found = adapter->places.find(&linear);
    if (found == adapter->places.end()) continue;
    work.linear = found->second.linear;
    work.most_ranks = std::max(work.most_ranks, round_up(found->second.ranks, kAdapterWarps));
  }
  if (work.most_ranks == 0 || input.rows == 0) return false;
  const bool all = input.rows == plan_.rows(Rows::kAll);
  ESTAFET_CHECK(all || input.rows == plan_.rows(Rows::kOutputs));
  ESTAFET_CHECK(input.rows == output.rows && output.columns == linear.outputs);
  const auto [tiles, count] = all ? of_all_rows_ : of_outputs_;
  queue_.reserve(reduced_, sizeof(ReducedRows) * count * work.most_ranks);
  work.tiles = tiles;
  work.reduced = reduced_.as<ReducedRows>();

  const Matrix rounded = rounded_input(input, options.input_norm);
  queue_.launch(kAdapterDown, count * (work.most_ranks / kAdapterWarps), 0,
                AdapterDownArguments{work, rounded, linear.inputs});
  const Tensor sums = bare_sums(linear, input, options.input_norm);
  queue_.launch(kAdapterUp, count * ceil_div(linear.outputs, kAdapterThreads), 0,
                AdapterUpArguments{work, matrix_of(sums), matrix_of(output), linear.gate, linear.outputs,
                                   linear.epilogue, options.accumulate});
  return true;
}

// The input of the adapters' first kernel. The product cannot share it, since quantised weights may need their input
// reordered or mixed before it is rounded.
Matrix Adapters::rounded_input(Tensor input, const Norm* norm) {
  if (input.dtype == DType::kBFloat16 && is_aligned(matrix_of(input))) return matrix_of(input);
  const int stride = round_up(input.columns, kAdapterRun);
  queue_.reserve(rounded_, sizeof(uint16_t) * input.rows * stride);
  const Tensor rounded{rounded_.data(), DType::kBFloat16, input.rows, input.columns, stride};
  if (norm != nullptr) {
    backend_.normalize(*norm, input, rounded, /*accumulate=*/false);
  } else {
    backend_.scale(input, 1, rounded, /*accumulate=*/false);
  }
  return matrix_of(rounded);
}

Tensor Adapters::bare_sums(const DeviceLinear& linear, Tensor input, const Norm* norm) {
  bare_.parts = linear.parts;
  bare_.inputs = linear.inputs;
  bare_.outputs = 0;
  for (DeviceMatrix& part : bare_.parts) {
    part.outputs = part.rows;
    bare_.outputs += part.rows;
  }
  const int stride = round_up(bare_.outputs, kCopyBytes);
  queue_.reserve(sums_, sizeof(float) * input.rows * stride);
  const Tensor sums{sums_.data(), DType::kFloat32, input.rows, bare_.outputs, stride};
  products_.run(bare_, input, sums, {.input_norm = norm});
  return sums;
}

}  // namespace estafet::cuda
