#include "model/layers/residual/learned_positions.h"

#include <utility>

namespace estafet {
namespace {

class LearnedPositions final : public ResidualEntry {
 public:
  explicit LearnedPositions(std::unique_ptr<Values> table) : table_(std::move(table)) {}

  void run(Pass& pass, Tensor residual) const override { pass.backend().add_positions(*table_, residual); }

 private:
  std::unique_ptr<Values> table_;
};

}  // namespace

std::unique_ptr<ResidualEntry> load_learned_positions(const Loader& loader, const std::string& name, int positions,
                                                      int hidden_size) {
  return std::make_unique<LearnedPositions>(loader.values(loader.tensor(name + ".weight", {positions, hidden_size})));
}

}  // namespace estafet
