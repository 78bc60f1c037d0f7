#include "model/partial_rope.h"

namespace estafet {

RopeTable read_partial_rope(const ModelConfig& config, int head_size, double default_share) {
  return make_partial_rope(config, read_rope_settings(config.settings), head_size, default_share);
}

RopeTable make_partial_rope(const ModelConfig& config, const RopeSettings& rope, int head_size, double default_share) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const int turned = static_cast<int>(head_size * rope.turned_share.value_or(default_share));
  if (turned == 0 || turned % 2 != 0) {
    const Settings& holder = rope.parameters.has(kKey) ? rope.parameters : config.settings;
    holder.reject(kKey, fmt::format("it must turn an even number of a head's {} elements", head_size));
  }
  return make_rope_table(config, rope, turned);
}

}  // namespace estafet
