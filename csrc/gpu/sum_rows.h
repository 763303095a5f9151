// The agreement kernel. A team of threads takes one row, or one segment of a row.
#pragma once

#include "core/agreement.h"
#include "gpu/packs.h"
#include "gpu/work_group.h"

namespace pt::gpu {

struct SumRows {
  static constexpr int kGroupsPerUnit = 2;
  Rows rows;
  int groups;
  int team;           // A power of two within a sub-group, or the whole group.
  RowSums* segments;  // Per segment, where rows are cut.
  Agreement* totals;  // Per group, where they are not.

  template <class Group>
  PT_INLINE void operator()(const Group& group) const {
    const int member = group.thread() % team, teams = kGroupSize / team;
    const int64_t pieces = rows.count * rows.segments;
    Agreement total;
    // Every thread makes the same number of turns, because all must join each merge.
    for (int64_t first = int64_t{group.index()} * teams; first < pieces; first += groups * teams) {
      const int64_t piece = first + group.thread() / team;
      RowSums sums;
      if (piece < pieces) add_piece(sums, piece, member);
      sums = team == kGroupSize ? merge_group(group, sums) : merge_lanes(group, sums, team);
      if (member > 0 || piece >= pieces) continue;
      if (rows.segments > 1) {
        segments[piece] = sums;
      } else {
        total.add_row(sums);
      }
    }
    if (rows.segments > 1) return;
    total = merge_group(group, total);
    if (group.thread() == 0) totals[group.index()] = total;
  }

 private:
  struct Span {
    const char *a_row, *e_row;
    int64_t begin, end;
  };

  // Each thread meets its columns in rising order, so that the first of equal peaks wins.
  PT_INLINE void add_piece(RowSums& sums, int64_t piece, int member) const {
    const int64_t row = rows.segments > 1 ? piece / rows.segments : piece;
    const int64_t begin = (piece - row * rows.segments) * rows.segment_width;
    Span left = {rows.start(kActual, row), rows.start(kExpected, row), begin,
                 smaller(begin + rows.segment_width, rows.width)};
    const auto add_common = [&](auto types) { add_packs<decltype(types)>(sums, left, member); };
    const DType* dtype = rows.layout.dtype;
    if (!with_common_pair<float>(dtype[kActual], dtype[kExpected], add_common)) {
      with_common_pair<double>(dtype[kActual], dtype[kExpected], add_common);
    }
    for (int64_t column = left.begin + member; column < left.end; column += team) {
      rows.add(sums, left.a_row, left.e_row, column);
    }
  }

  // Takes from the front of `span` all that it can, if the two rows can be aligned together.
  template <class Types>
  PT_INLINE void add_packs(RowSums& sums, Span& span, int member) const {
    constexpr int kCount = Types::kPerPack, kLoads = 2;
    using A = Elements<double, Types::kActualType, kCount>;
    using E = Elements<double, Types::kExpectedType, kCount>;
    if constexpr (E::kSize > 0) {
      const auto phase = [&](const char* row, int size) {
        return (reinterpret_cast<std::uintptr_t>(row) / size + span.begin) % kCount;
      };
      const int64_t* stride = rows.layout.axes[0].stride;
      if (stride[kActual] != A::kSize || stride[kExpected] != E::kSize ||
          phase(span.a_row, A::kSize) != phase(span.e_row, E::kSize)) {
        return;
      }
      const int64_t head = (kCount - phase(span.a_row, A::kSize)) % kCount;
      const int64_t aligned = smaller(span.begin + head, span.end);
      for (int64_t column = span.begin + member; column < aligned; column += team) {
        Elements<double, Types::kActualType, 1> a;
        Elements<double, Types::kExpectedType, 1> e;
        a.load(span.a_row + column * A::kSize);
        e.load(span.e_row + column * E::kSize);
        sums.add(a[0], e[0], static_cast<double>(column));
      }
      const int64_t end = span.end - (span.end - aligned) % kCount;
      const int step = team * kCount;
      for (int64_t start = aligned + member * kCount; start < end; start += kLoads * step) {
        A a[kLoads] = {};
        E e[kLoads] = {};
        PT_UNROLL
        for (int load = 0; load < kLoads; ++load) {
          if (start + load * step >= end) continue;
          a[load].load(span.a_row + (start + load * step) * A::kSize);
          e[load].load(span.e_row + (start + load * step) * E::kSize);
        }
        PT_UNROLL
        for (int load = 0; load < kLoads; ++load) {
          if (start + load * step >= end) continue;
          const auto column = static_cast<double>(start + load * step);
          PT_UNROLL
          for (int i = 0; i < kCount; ++i) sums.add(a[load][i], e[load][i], column + i);
        }
      }
      span.begin = end;
    }
  }
};

}  // namespace pt::gpu
