#include "cpu/copy/slices.h"

#include "cpu/copy/column_weave.h"
#include "cpu/copy/row_weave.h"
#include "cpu/copy/strategy.h"
#include "cpu/copy/tiles.h"

namespace ext::cpu {

void copy_slices(const SlicePlan& plan, bool to_whole) {
  const Strategy strategy = choose_strategy(plan, to_whole);
  switch (strategy.method) {
    case Method::kRowWeave:
      return (strategy.weaves_past_cache ? weave_rows_past_cache : weave_rows)(plan, to_whole);
    case Method::kColumnWeave:
      return weave_columns(plan, strategy.row_dim);
    case Method::kTiles:
    case Method::kSmallTiles:
    case Method::kStagedTiles:
      return copy_tiles(plan, strategy, to_whole);
  }
}

}  // namespace ext::cpu
