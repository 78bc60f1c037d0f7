#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "backend/linear.h"
#include "base/adapter.h"

namespace estafet {

// A module's name as AdaptableModule has it, whatever a checkpoint or `transformers` calls the text model and its
// blocks. Nothing for a module outside the text model's layers.
std::optional<std::string> adaptable_name(std::string_view module);

// Where a model's projections went as a rank loaded them: which rows of which module each of its linears has.
class AdapterSites {
 public:
  // `linear` is null if another rank holds it.
  void add(const LinearSource& source, const Linear* linear, Backend* backend);

  // Of the whole model, and so the same on every rank.
  const std::vector<AdaptableModule>& modules() const { return modules_; }
  // This rank's share of an adapter that fits those. A rank has all of each `down`, so no sum is divided among ranks.
  std::unique_ptr<LoadedAdapter> load(const Adapter& adapter) const;

 private:
  // Neighbouring sums of a linear, which are these rows of one module.
  struct Stretch {
    int module = 0;
    int first = 0;
    std::vector<Range> rows;
  };

  struct Site {
    const Linear* linear = nullptr;
    std::vector<Stretch> stretches;
  };

  Backend* backend_ = nullptr;
  std::vector<AdaptableModule> modules_;
  std::vector<Site> sites_;
};

}  // namespace estafet
