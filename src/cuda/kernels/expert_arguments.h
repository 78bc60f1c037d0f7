#pragma once

#include "cuda/kernels/product_arguments.h"

// What the host passes to the kernels that route tokens to experts and back.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace estafet::cuda {

inline constexpr KernelId kRouteTokens = kernel_id("route tokens");
inline constexpr KernelId kGroupChoices = kernel_id("group choices");
inline constexpr KernelId kSpreadRows = kernel_id("spread rows");
inline constexpr KernelId kCombineRows = kernel_id("combine rows");

enum class ScoreCurve : int32_t { kSoftmax, kSigmoid, kRootOfSoftplus };

// As Router and Choices. A warp for each token.
struct RouteArguments {
  Matrix logits;
  Global<int32_t> chosen_experts;
  Matrix weights;
  // Each may be null.
  Global<const float> bias;
  Global<const float> factors;
  Global<const float> table;
  // Only with a table.
  Global<const int32_t> tokens;
  Global<const int32_t> token_of_row;  // null if the rows are all of the step's tokens
  Global<const int32_t> last_samples;
  int32_t table_rows = 0;
  int32_t chosen_stride = 0;
  int32_t experts = 0;
  int32_t chosen = 0;
  ScoreCurve curve = ScoreCurve::kSoftmax;
  int32_t groups = 1;
  int32_t kept_groups = 1;
  int32_t group_leaders = 1;
  int32_t normalize = 0;
  int32_t by_logits = 0;
  float scale = 1;
  int32_t unused = 0;

  constexpr int shared_bytes() const { return 4 * (2 * experts + groups + chosen); }
};

// A block for each expert.
struct GroupArguments {
  Global<const int32_t> chosen_experts;
  Global<int32_t> rows;         // the grouped row of each choice, token after token
  Global<int32_t> row_tokens;   // for each grouped row
  Global<int32_t> row_experts;  // likewise
  Global<ExpertTile> tiles;
  int32_t chosen_stride = 0;
  int32_t tokens = 0;
  int32_t chosen = 0;
  int32_t experts = 0;
  int32_t tile_rows = 0;
  int32_t slots = 0;  // of `tiles`: as many as any choices could need

  constexpr int shared_bytes() const { return 4 * (2 + kRowThreads + experts); }
};

// For spreading and combining. A block for every kRowThreads columns of each token.
struct ChoiceRowsArguments {
  Matrix tokens;
  Matrix grouped;
  Matrix weights;              // without data, every weight is 1
  Global<const int32_t> rows;  // null if the choices are in grouped order
  int32_t column_blocks = 0;
  int32_t columns = 0;
  int32_t chosen = 0;
  int32_t accumulate = 0;
};

}  // namespace estafet::cuda

#pragma GCC diagnostic pop
