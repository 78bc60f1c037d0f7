#include "cuda/products.h"

#include <algorithm>

#include "base/error.h"
#include "base/types.h"

namespace estafet::cuda {
namespace {

constexpr ProductTile kSmallestTile = kProductTiles.front();
constexpr ProductTile kLibraryTile{.weights = 256, .tokens = 128};
// For so many tokens, each block of a product normalises and rounds the input for itself. With more, doing that in
// every block costs more than the launch that it saves.
constexpr int kMostResidentTokens = 2;
// From here on, the library's product saves more time than it takes to widen a quantised matrix for it.
constexpr int kLeastWideningTokens = 512;
constexpr int64_t kMostWidenedWeights = int64_t{256} << 20U;

int tile_index(KernelId kernel) {
  return kernel == KernelId::kNormedProduct ? 0 : static_cast<int>(kernel) - static_cast<int>(KernelId::kProduct);
}

int token_tiles(KernelId kernel, int tokens) { return ceil_div(tokens, kProductTiles.at(tile_index(kernel)).tokens); }

int resident_shared_bytes(const ProductArguments& product, bool coded) {
  const int row_bytes = 2 * round_up(product.depth, kSmallestTile.depth) + kCopyBytes + kNormSharedBytes;
  return kSmallestTile.shared_bytes(coded, /*resident=*/true) + product.tokens * row_bytes;
}

bool is_ready(const Matrix& input) { return input.is_bfloat16 && is_aligned(input); }

bool can_keep_resident(const ProductArguments& product, bool coded) {
  return !is_ready(product.input) && product.tokens <= kMostResidentTokens &&
         resident_shared_bytes(product, coded) <= kMostSharedBytes;
}

bool suits_library(const ProductArguments& product) {
  constexpr int kElementsPerCopy = kCopyBytes / 2;
  const Projection& projection = product.projection;
  const Epilogue usual = product.output.is_bfloat16 ? Epilogue::kGate : Epilogue::kNone;
  const bool too_large =
      projection.is_coded() && int64_t{product.weight_rows} * projection.weights.stride > kMostWidenedWeights;
  return product.epilogue == usual && !projection.biases && !too_large && is_aligned(product.output) &&
         product.depth % kElementsPerCopy == 0 && product.outputs % kElementsPerCopy == 0;
}

ProductArguments product_of(const DeviceLinear& linear, const DeviceMatrix& part, Tensor input, Tensor output) {
  return {.projection = part.projection,
          .input = matrix_of(input),
          .output = matrix_of(output),
          .gate = linear.gate,
          .tokens = output.rows,
          .weight_rows = part.rows,
          .depth = linear.inputs,
          .outputs = part.outputs,
          .epilogue = linear.epilogue};
}

const DeviceLinear& member_of(ExpertBank bank, size_t index) { return static_cast<const DeviceLinear&>(*bank[index]); }

}  // namespace

void Products::run(const DeviceLinear& linear, Tensor input, Tensor output, const LinearOptions& options) {
  ESTAFET_CHECK(input.rows == output.rows && input.columns == linear.inputs && output.columns == linear.outputs);
  if (input.rows == 0) return;
  for (int first = 0; const DeviceMatrix& part : linear.parts) {
    ProductArguments product = product_of(linear, part, input, output.slice_columns(first, part.outputs));
    product.norm = form_of(options.input_norm);
    product.accumulate = options.accumulate;
    ESTAFET_CHECK(!product.norm.gains || (product.norm.size == product.depth && !product.input.is_bfloat16));
    ESTAFET_CHECK(!product.accumulate || !product.output.is_bfloat16);
    run_part(product);
    first += part.outputs;
  }
}

void Products::run_part(ProductArguments product) {
  const KernelId kernel = choose(product, 1);
  if (kernel != KernelId::kNormedProduct) {
    product.input = prepared_input(product, product.tokens);
    product.norm = {};
  }
  if (kernel == kLibraryProduct) {
    run_in_library(product);
  } else {
    launch(kernel, product.projection.is_coded(), token_tiles(kernel, product.tokens), product);
  }
}

void Products::run_heads(ExpertBank matrices, Tensor input, Tensor output) {
  const int heads = count_of(matrices);
  const DeviceLinear& first = member_of(matrices, 0);
  ESTAFET_CHECK(input.rows == output.rows && input.columns % heads == 0 && output.columns % heads == 0);
  ESTAFET_CHECK(input.columns / heads >= first.inputs && output.columns / heads >= first.outputs);
  if (input.rows == 0) return;
  const BankTable& table = table_of(matrices);
  ProductArguments product = product_of(first, first.parts.front(), input, output);
  product.bank = {.projections = table.projections.as<const Projection>(),
                  .head_inputs = input.columns / heads,
                  .head_outputs = output.columns / heads};
  KernelId kernel = choose(product, heads);
  if (kernel == KernelId::kNormedProduct && (table.rearranges || !can_keep_resident(product, table.has_coded))) {
    kernel = KernelId::kProduct;
  }
  const bool ready = !table.rearranges && is_ready(product.input) && 2 * product.bank.head_inputs % kCopyBytes == 0;
  if (kernel != KernelId::kNormedProduct && !ready) {
    product.input = arranged_input(
        {.bank = product.bank, .input = product.input, .depth = product.depth, .heads = heads}, input.rows * heads);
    product.bank.head_inputs = product.input.stride;
    product.input.stride *= heads;
  }
  launch_bank(kernel, table, heads * token_tiles(kernel, product.tokens), product);
}

void Products::run_grouped(const GroupedRows& grouped, ExpertBank bank, bool by_token, Tensor input, Tensor output) {
  const DeviceLinear& first = member_of(bank, 0);
  ESTAFET_CHECK(input.columns == first.inputs && output.columns == first.outputs && output.rows == grouped.rows);
  if (grouped.rows == 0) return;
  const BankTable& table = table_of(bank);
  ProductArguments product = product_of(first, first.parts.front(), input, output);
  product.tokens = 1;  // the most that a block keeps resident; the slots tell the rest
  product.bank = {.projections = table.projections.as<const Projection>(),
                  .row_experts = grouped.row_experts,
                  .input_rows = by_token ? grouped.row_tokens : Global<const int32_t>{}};
  const bool lone = !grouped.tiles;
  const bool resident = lone && !table.rearranges && can_keep_resident(product, table.has_coded);
  if (table.rearranges_alike && !resident) product.input = prepared_input(product, input.rows);
  if (lone && by_token) product.input.stride = 0;
  if (!table.rearranges_alike) {
    product.input = arranged_input({.bank = product.bank, .input = product.input, .depth = product.depth}, output.rows);
    product.bank.input_rows = {};
  }
  if (!lone) product.bank.row_experts = {};
  product.bank.tiles = grouped.tiles;
  launch_bank(resident ? KernelId::kNormedProduct : KernelId::kProduct + grouped.tile, table, grouped.slots, product);
}

void Products::look_up(const DeviceLinear& table, Range held, Global<const int32_t> ids,
                       Global<const int32_t> last_samples, Tensor output) {
  ESTAFET_CHECK(table.epilogue == Epilogue::kNone && held.size() == table.outputs && output.columns == table.inputs);
  for (int first = held.begin; const DeviceMatrix& part : table.parts) {
    const EmbedArguments embed{
        part.projection.weights, matrix_of(output), ids, last_samples, output.columns, first, part.outputs};
    if (part.projection.is_coded()) {
      queue_.launch(kCodedEmbed, output.rows, 0, CodedEmbedArguments{embed, part.projection.coding});
    } else {
      queue_.launch(KernelId::kEmbed, output.rows, 0, embed);
    }
    first += part.outputs;
  }
}

// An expert's weights are read again for each tile of its rows, so this picks a tile of 1.5 times the mean number of
// rows or more, which most experts fill only once.
int Products::grouped_tile(int rows, int experts) const {
  const int largest = count_of(kProductTiles) - 1;
  if (forced_) return *forced_ == kLibraryProduct ? largest : tile_index(*forced_);
  int tile = 0;
  while (tile < largest && int64_t{2} * kProductTiles.at(tile).tokens * experts < int64_t{3} * rows) ++tile;
  return tile;
}

int64_t Products::widening_bytes(int64_t weights) const {
  return use_library_ ? 2 * std::min(weights, kMostWidenedWeights) * 5 / 4 : 0;
}

// `repeats` is the number of such products in the launch.
KernelId Products::choose(const ProductArguments& product, int repeats) const {
  const Projection& projection = product.projection;
  const bool resident = !projection.coding.rearranges() && can_keep_resident(product, projection.is_coded());
  const bool library = use_library_ && !product.bank.projections && suits_library(product);
  if (forced_) {
    const bool able = *forced_ == KernelId::kNormedProduct ? resident : *forced_ != kLibraryProduct || library;
    return able ? *forced_ : KernelId::kProduct;
  }
  if (resident) return KernelId::kNormedProduct;
  // A larger tile reads less from the L2 cache, so take the largest that is over half full and occupies the GPU.
  const auto pays = [&](const ProductTile& tile, int least_blocks) {
    const int blocks = repeats * ceil_div(product.weight_rows, tile.weights) * ceil_div(product.tokens, tile.tokens);
    return 2 * product.tokens > tile.tokens && blocks >= least_blocks;
  };
  const bool readable = !projection.is_coded() || product.tokens >= kLeastWideningTokens;
  if (library && readable && pays(kLibraryTile, queue_.multiprocessors() * 2 / 3)) return kLibraryProduct;
  for (int index = count_of(kProductTiles) - 1; index > 0; --index) {
    if (pays(kProductTiles.at(index), queue_.multiprocessors() * 9 / 10)) return KernelId::kProduct + index;
  }
  return KernelId::kProduct;
}

void Products::launch(KernelId kernel, bool coded, int slots, const ProductArguments& product) {
  const ProductTile& tile = kProductTiles.at(tile_index(kernel));
  const int blocks = slots * ceil_div(product.weight_rows, tile.weights);
  if (kernel == KernelId::kNormedProduct) {
    queue_.launch(coded ? kNormedCodedProduct : kernel, blocks, resident_shared_bytes(product, coded), product);
  } else {
    queue_.launch(coded ? kCodedProduct + tile_index(kernel) : kernel, blocks,
                  tile.shared_bytes(coded, /*resident=*/false), product);
  }
}

void Products::launch_bank(KernelId kernel, const BankTable& table, int slots, const ProductArguments& product) {
  if (table.has_plain) launch(kernel, /*coded=*/false, slots, product);
  if (table.has_coded) launch(kernel, /*coded=*/true, slots, product);
}

// The copier's stream is its own, so this does not wait for the step.
const BankTable& Products::table_of(ExpertBank bank) {
  const DeviceLinear& first = member_of(bank, 0);
  BankTable& table = first.bank;
  if (std::ranges::equal(table.members, bank, {}, {}, &std::unique_ptr<Linear>::get)) return table;
  queue_.step().retired.push_back(std::move(table.projections));
  table = {};
  std::vector<Projection> projections;
  projections.reserve(bank.size());
  for (size_t index = 0; index < bank.size(); ++index) {
    const DeviceLinear& member = member_of(bank, index);
    ESTAFET_CHECK(member.parts.size() == 1 && member.inputs == first.inputs && member.outputs == first.outputs);
    const Projection& projection = projections.emplace_back(member.parts.front().projection);
    table.members.push_back(&member);
    (projection.is_coded() ? table.has_coded : table.has_plain) = true;
    table.rearranges |= projection.coding.rearranges();
    table.rearranges_alike &=
        !projection.coding.order && projection.coding.mixed_terms == projections.front().coding.mixed_terms;
  }
  const std::span<const std::byte> bytes = std::as_bytes(std::span(projections));
  table.projections = Allocation(queue_.device(), MemoryKind::kDevice, bytes.size());
  copier_.upload(bytes, table.projections.as<std::byte>());
  return table;
}

Matrix Products::prepared_input(const ProductArguments& product, int rows) {
  if (product.projection.coding.rearranges()) {
    return arranged_input(
        {.projection = product.projection, .input = product.input, .norm = product.norm, .depth = product.depth}, rows);
  }
  if (is_ready(product.input)) return product.input;
  const Matrix prepared = input_buffer(rows, product.depth);
  queue_.launch(KernelId::kMapRows, rows, kNormSharedBytes,
                MapRowsArguments{
                    .input = product.input, .output = prepared, .norm = product.norm, .group_columns = product.depth});
  return prepared;
}

Matrix Products::arranged_input(ArrangeArguments arguments, int rows) {
  arguments.output = input_buffer(rows, arguments.depth);
  queue_.launch(kArrangeInput, rows, kNormSharedBytes, arguments);
  return arguments.output;
}

Matrix Products::input_buffer(int rows, int depth) {
  const int stride = round_up(depth, kWeightRowAlignment);
  queue_.reserve(prepared_, size_t{2} * rows * stride);
  return {prepared_.as<std::byte>(), stride, /*is_bfloat16=*/1};
}

void Products::run_in_library(ProductArguments product) {
  if (product.projection.is_coded()) {
    const int strips = ceil_div(product.weight_rows, kMmaRows);
    const int stride = round_up(product.depth, kWeightRowAlignment);
    queue_.reserve(widened_, size_t{2} * strips * kMmaRows * stride);
    const Matrix widened{widened_.as<std::byte>(), stride, /*is_bfloat16=*/1};
    queue_.launch(kWidenMatrix, strips, 0, WidenArguments{product.projection, widened});
    product.depth = product.projection.terms(product.depth);
    product.projection = {.weights = widened};
  }
  if (product.epilogue == Epilogue::kNone) {
    queue_.launch(kLibraryProduct, 1, 0, product);
    return;
  }
  queue_.reserve(ungated_, size_t{2} * product.tokens * product.weight_rows);
  ProductArguments plain = product;
  plain.output = {ungated_.as<std::byte>(), product.weight_rows, /*is_bfloat16=*/1};
  plain.outputs = product.weight_rows;
  plain.epilogue = Epilogue::kNone;
  queue_.launch(kLibraryProduct, 1, 0, plain);
  queue_.launch(
      KernelId::kGate, product.tokens, 0,
      GateArguments{ungated_.as<const uint16_t>(), product.output, product.gate, product.weight_rows, product.outputs});
}

}  // namespace estafet::cuda
