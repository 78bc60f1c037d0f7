#include "backend/cpu/linear/shared_panels.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/shared_store.h"

namespace estafet::cpu {
namespace {

uint64_t hash_of_coded_row(const QuantizedRows& row, const QuantizedForm& form, int64_t columns) {
  uint64_t hash = checksum(row.codes, columns);
  const auto add = [&](const float* factors, int weights_each) {
    if (factors != nullptr) hash = checksum(factors, columns / weights_each * sizeof(float), hash);
  };
  add(row.scales, form.group_size);
  add(row.offsets, form.group_size);
  add(row.scale_units, form.block_size);
  add(row.offset_units, form.block_size);
  return hash;
}

// Views of some sources that note a hash of each row as it is read.
class HashedSources {
 public:
  explicit HashedSources(std::span<const TensorSource> sources) : views_(sources.begin(), sources.end()) {
    int64_t rows = 0;
    for (const TensorSource& source : sources) rows += source.rows;
    hashes_.resize(rows);
    uint64_t* hashes = hashes_.data();
    for (size_t index = 0; index < sources.size(); hashes += sources[index++].rows) {
      const TensorSource& source = sources[index];
      views_[index].read_rows = [&source, hashes](int64_t first, int64_t count, void* destination) {
        source.read_rows(first, count, destination);
        const size_t row_bytes = source.columns * size_of(source.dtype);
        for (int64_t row = 0; row < count; ++row) {
          hashes[first + row] = checksum(static_cast<std::byte*>(destination) + row * row_bytes, row_bytes);
        }
      };
      if (!source.quantized) continue;
      views_[index].quantized->read_rows = [&source, hashes](int64_t first, int64_t count, const QuantizedRows& read) {
        const QuantizedSource& codes = *source.quantized;
        codes.read_rows(first, count, read);
        for (int64_t row = 0; row < count; ++row) {
          hashes[first + row] = hash_of_coded_row(read.after(row * source.columns, codes), codes, source.columns);
        }
      };
    }
  }

  std::span<const TensorSource> views() const { return views_; }
  std::string_view hashes() const {
    return {reinterpret_cast<const char*>(hashes_.data()), hashes_.size() * sizeof(uint64_t)};
  }

 private:
  std::vector<TensorSource> views_;
  std::vector<uint64_t> hashes_;
};

void read_every_row(ThreadPool& pool, const TensorSource& source, bool coded) {
  constexpr int64_t kRowsAtOnce = kPanelColumns;
  std::vector<std::vector<std::byte>> values(pool.size());
  std::vector<QuantizedBuffer> codes(pool.size());
  pool.run(static_cast<int>(ceil_div(source.rows, kRowsAtOnce)), [&](int task, int thread) {
    const int64_t first = task * kRowsAtOnce;
    const int64_t count = std::min(kRowsAtOnce, source.rows - first);
    if (coded) {
      codes[thread].read(*source.quantized, source.columns, first, count);
    } else {
      values[thread].resize(count * source.columns * size_of(source.dtype));
      source.read_rows(first, count, values[thread].data());
    }
  });
}

// What its bytes mean.
std::string describe_source(const TensorSource& source, bool coded) {
  const std::string shape = fmt::format("{} x {} {}", source.rows, source.columns, name_of(source.dtype));
  if (!coded) return shape + "\n";
  const auto& [kind, bits, group_size, factor_type, block_size, unit_type, levels] = source.quantized->form();
  return fmt::format("{} {} {} {} {} {} {} {}\n", shape, fmt::underlying(kind), bits, group_size,
                     fmt::underlying(factor_type), block_size, fmt::underlying(unit_type), levels);
}

}  // namespace

SharedPanels::SharedPanels(Machine& machine, std::shared_ptr<SharedStore> store)
    : machine_(machine), store_(std::move(store)) {
  std::set<int> nodes;
  for (const auto& [processor, node] : machine.topology.nodes_of_processors()) nodes.insert(node);
  circumstances_ =
      fmt::format("{} {} {} {}", machine.instructions.name, kKernelRevision, name_of(machine.dtype), nodes);
}

std::shared_ptr<std::byte> SharedPanels::obtain(std::span<const TensorSource> sources, bool coded,
                                                std::string_view layout, int64_t bytes, const Pack& pack) {
  const HashedSources wanted(sources);
  std::string description = fmt::format("{}\n{}\n", circumstances_, layout);
  for (const TensorSource& source : wanted.views()) {
    read_every_row(machine_.pool, source, coded);
    description += describe_source(source, coded);
  }
  const Sha256 key = sha256(description.append(wanted.hashes()));
  const std::byte* panels = store_->obtain(key, bytes, [&](const SharedStore::Room& room) {
    place(room.pages);
    const HashedSources packed(sources);
    pack(packed.views(), room.value);
    if (packed.hashes() != wanted.hashes()) {
      fail(ErrorKind::kUnavailable, "the checkpoint changed while it was being read");
    }
  });
  if (panels == nullptr) return nullptr;
  return {store_, const_cast<std::byte*>(panels)};
}

void SharedPanels::place(std::span<std::byte> pages) {
  machine_.topology.spread(pages);
  const int64_t count = std::ssize(pages) / kSharedPageBytes;
  const int tasks = static_cast<int>(std::min<int64_t>(count, machine_.pool.size()));
  const auto edge = [&](int task) { return pages.begin() + count * task / tasks * kSharedPageBytes; };
  std::atomic<bool> refused = false;
  machine_.pool.run(tasks, [&](int task, int /*thread*/) {
    if (!populate_shared_pages({edge(task), edge(task + 1)})) refused = true;
  });
  if (!refused || std::exchange(told_of_small_pages_, true)) return;
  log_info(
      "Shared weights may be in small pages, which slows decoding: huge ones need Linux 6.1, or shmem_enabled set to "
      "advise. With ESTAFET_SHARE_WEIGHTS=0 each process has a copy of its own");
}

}  // namespace estafet::cpu
