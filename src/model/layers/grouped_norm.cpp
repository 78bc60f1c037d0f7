#include "model/layers/grouped_norm.h"

#include "model/loading/sources.h"

namespace estafet {

GroupedNorm::GroupedNorm(const Loader& loader, const std::string& name, int groups, int group_size,
                         const NormForm& form)
    : group_size_(group_size) {
  const TensorSource gains = loader.tensor(name + ".weight", {int64_t{groups} * group_size});
  norms_.reserve(groups);
  for (int group = 0; group < groups; ++group) {
    norms_.push_back(loader.norm(join_columns(gains, {elements_of({group, group + 1}, group_size)}), form));
  }
}

void GroupedNorm::run(Pass& pass, Tensor input, Tensor output) const {
  for (int group = 0; group < count_of(norms_); ++group) {
    const auto part_of = [&](Tensor whole) { return whole.slice_columns(group * group_size_, group_size_); };
    pass.backend().normalize(*norms_[group], part_of(input), part_of(output), /*accumulate=*/false);
  }
}

Tensor GroupedNorm::run(Pass& pass, Tensor input) const {
  const Tensor output = pass.buffer(input.rows, count_of(norms_) * group_size_);
  run(pass, input, output);
  return output;
}

}  // namespace estafet
