#include "model/layers/norms.h"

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

WholeNorm::WholeNorm(const Loader& loader, const std::string& name, int heads, Range own, int head_size,
                     const NormForm& form)
    : heads_(heads), head_size_(head_size), own_(own), norm_(loader.norm(name, heads * head_size, form)) {}

void WholeNorm::run(Pass& pass, Tensor own_heads) const {
  Backend& backend = pass.backend();
  if (own_.size() == heads_) {
    backend.normalize(*norm_, own_heads, own_heads, /*accumulate=*/false);
    return;
  }
  const int ranks = pass.sharding().tensor.count;
  const Tensor gathered = pass.buffer(own_heads.rows, ranks * own_heads.columns);
  const auto part = [&](int first, int count) {
    return gathered.slice_columns(first * head_size_, count * head_size_);
  };
  const auto copy = [&](Tensor from, Tensor to) { backend.scale(from, 1, to, /*accumulate=*/false); };
  copy(own_heads, pass.ranks().own_columns(gathered));
  pass.ranks().gather_columns(gathered);
  // With more ranks than heads, neighbouring ranks have sent the same head.
  for (int head = 1; ranks > heads_ && head < heads_; ++head) copy(part(head * (ranks / heads_), 1), part(head, 1));
  backend.normalize(*norm_, part(0, heads_), part(0, heads_), /*accumulate=*/false);
  copy(part(own_.begin, own_.size()), own_heads);
}

}  // namespace estafet
