#include "cuda/products.h"

#include "base/error.h"
#include "base/types.h"

namespace estafet::cuda {
namespace {

constexpr ProductTile kSmallestTile = kProductTiles.front();
constexpr ProductTile kLibraryTile{.weights = 256, .tokens = 128};
// Every block reads and normalises these rows again, which for more of them costs more than the launch that it saves.
constexpr int kMostNormedTokens = 2;

int blocks_of(const ProductTile& tile, const ProductArguments& product) {
  return ceil_div(product.weight_rows, tile.weights) * ceil_div(product.tokens, tile.tokens);
}

int normed_shared_bytes(const ProductArguments& product) {
  const int row_bytes = 2 * round_up(product.depth, kSmallestTile.depth) + kCopyBytes + kNormSharedBytes;
  return kSmallestTile.stages * kSmallestTile.weights * kSmallestTile.pitch() + product.tokens * row_bytes;
}

bool can_fuse_norm(const ProductArguments& product) {
  return product.norm.gains && product.tokens <= kMostNormedTokens && normed_shared_bytes(product) <= kMostSharedBytes;
}

bool suits_library(const ProductArguments& product) {
  constexpr int kElementsPerCopy = kCopyBytes / 2;
  const bool usual_output = product.gated == product.output.is_bfloat16;
  return usual_output && !product.biases && is_aligned(product.output) && product.depth % kElementsPerCopy == 0 &&
         product.outputs % kElementsPerCopy == 0;
}

}  // namespace

void Products::run(const DeviceLinear& linear, Tensor input, Tensor output, const LinearOptions& options) {
  ESTAFET_CHECK(input.rows == output.rows && input.columns == linear.inputs && output.columns == linear.outputs);
  if (input.rows == 0) return;
  ProductArguments product{.weights = linear.matrix,
                           .biases = linear.biases.as<const float>(),
                           .input = matrix_of(input),
                           .norm = form_of(options.input_norm),
                           .output = matrix_of(output),
                           .gate = linear.gate,
                           .tokens = input.rows,
                           .weight_rows = linear.rows,
                           .depth = linear.inputs,
                           .outputs = linear.outputs,
                           .gated = linear.gated,
                           .accumulate = options.accumulate};
  ESTAFET_CHECK(!product.norm.gains || (product.norm.size == product.depth && !product.input.is_bfloat16));
  ESTAFET_CHECK(!product.accumulate || !product.output.is_bfloat16);
  const KernelId kernel = choose(product);
  if (kernel == KernelId::kNormedProduct) {
    queue_.launch(kernel, blocks_of(kSmallestTile, product), normed_shared_bytes(product), product);
    return;
  }
  product.input = prepared_input(product);
  product.norm = {};
  if (kernel == kLibraryProduct) {
    run_in_library(product);
    return;
  }
  const ProductTile& tile = kProductTiles.at(static_cast<int>(kernel) - static_cast<int>(KernelId::kProduct));
  queue_.launch(kernel, blocks_of(tile, product), tile.shared_bytes(), product);
}

KernelId Products::choose(const ProductArguments& product) const {
  const bool fuses = can_fuse_norm(product);
  const bool library = use_library_ && suits_library(product);
  if (forced_) {
    const bool able = *forced_ == KernelId::kNormedProduct ? fuses : *forced_ != kLibraryProduct || library;
    return able ? *forced_ : KernelId::kProduct;
  }
  if (fuses) return KernelId::kNormedProduct;
  // A larger tile reads less from the L2 cache, so take the largest that is over half full and occupies the GPU.
  const auto pays = [&](const ProductTile& tile, int least_blocks) {
    return 2 * product.tokens > tile.tokens && blocks_of(tile, product) >= least_blocks;
  };
  if (library && pays(kLibraryTile, queue_.multiprocessors() * 2 / 3)) return kLibraryProduct;
  for (int index = count_of(kProductTiles) - 1; index > 0; --index) {
    if (pays(kProductTiles.at(index), queue_.multiprocessors() * 9 / 10)) return KernelId::kProduct + index;
  }
  return KernelId::kProduct;
}

Matrix Products::prepared_input(const ProductArguments& product) {
  if (product.input.is_bfloat16 && is_aligned(product.input)) return product.input;
  const int stride = product.weights.stride;
  queue_.reserve(prepared_, size_t{2} * product.tokens * stride);
  const Matrix prepared{prepared_.as<std::byte>(), stride, /*is_bfloat16=*/1};
  queue_.launch(KernelId::kMapRows, product.tokens, kNormSharedBytes,
                MapRowsArguments{
                    .input = product.input, .output = prepared, .norm = product.norm, .group_columns = product.depth});
  return prepared;
}

void Products::run_in_library(const ProductArguments& product) {
  if (!product.gated) {
    queue_.launch(kLibraryProduct, 1, 0, product);
    return;
  }
  queue_.reserve(ungated_, size_t{2} * product.tokens * product.weight_rows);
  ProductArguments plain = product;
  plain.output = {ungated_.as<std::byte>(), product.weight_rows, /*is_bfloat16=*/1};
  plain.outputs = product.weight_rows;
  plain.gated = 0;
  queue_.launch(kLibraryProduct, 1, 0, plain);
  queue_.launch(
      KernelId::kGate, product.tokens, 0,
      GateArguments{ungated_.as<const uint16_t>(), product.output, product.gate, product.weight_rows, product.outputs});
}

}  // namespace estafet::cuda
