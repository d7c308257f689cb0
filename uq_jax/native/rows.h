// The sums over a row's classes. metrics/row_sums.py has each of them as a formula.
//
// A tile is kLanes rows, transposed so that vector c holds class c of each row. The code then reads
// like that for one row, and is as fast for two classes as for a thousand. Lanes never mix, so a
// row's result does not depend on its neighbours.
#pragma once

#include <algorithm>
#include <set>
#include <vector>

#include "vectors.h"

namespace uq {

constexpr float kMaxMargin = 1e30f;  // MAX_MARGIN in Python

inline int64_t RoundUp(int64_t count) { return (count + kLanes - 1) / kLanes * kLanes; }

// The rows [first, first + count) of an array, where count <= kLanes.
struct Span {
  int64_t first, count;

  template <class Vector, class T>
  Vector Read(const T* array) const {
    if (count == kLanes) return Unaligned<Vector>(array + first);
    Vector x{};
    std::memcpy(&x, array + first, count * sizeof(T));
    return x;
  }

  void Write(float* array, Floats x) const {
    if (count == kLanes) std::memcpy(array + first, &x, sizeof x);
    else std::memcpy(array + first, &x, count * sizeof(float));
  }
};

// A matrix of logits in any of three precisions.
struct Matrix {
  enum Type { kFloat32, kFloat16, kBFloat16 } type;
  const void* data;
  int64_t rows, classes;

  int64_t Width() const { return type == kFloat32 ? 4 : 2; }
  const char* Row(int64_t row) const {
    return static_cast<const char*>(data) + row * classes * Width();
  }

  // Fills tile[0, RoundUp(classes)). What lies beyond the classes or the span means nothing.
  void Load(Span span, Floats* tile) const {
    if (type == kFloat32) LoadAs<float>(span, tile);
    if (type == kFloat16) LoadAs<Float16>(span, tile);
    if (type == kBFloat16) LoadAs<BFloat16>(span, tile);
  }

  template <class T>
  void LoadAs(Span span, Floats* tile) const {
    const T* source = static_cast<const T*>(data) + span.first * classes;
    // Whole vectors read past the end of a row, so the last rows are copied to where that is safe.
    std::vector<T> padded;
    int64_t needed = kLanes * classes + kLanes, left = (rows - span.first) * classes;
    if (left < needed) {
      padded.resize(needed);
      std::memcpy(padded.data(), source, left * sizeof(T));
      source = padded.data();
    }
    for (int64_t c = 0; c < classes; c += kLanes) {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) square[lane] = Widen(source + lane * classes + c);
      Transpose(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) tile[c + lane] = square[lane];
    }
  }
};

template <int kCount>
struct Sums {
  Floats of[kCount] = {};
};

// Calls add(c, sums) for each class. Subtotals keep float32 accurate over a large vocabulary.
template <int kCount, class Add>
UQ_INLINE Sums<kCount> SumOverClasses(int classes, Add add) {
  Sums<kCount> total;
  for (int start = 0; start < classes; start += 128) {
    Sums<kCount> part;
    for (int c = start; c < std::min(start + 128, classes); ++c) add(c, part.of);
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) total.of[i] += part.of[i];
  }
  return total;
}

struct Top {
  Ints prediction;  // the first index of the largest value, or -1 for a row without a softmax
  Floats first, second;
};

UQ_INLINE Top FindTop(const Floats* tile, int classes) {
  Top top{Ints{}, Splat(-kInf), Splat(-kInf)};
  Floats probe{};  // It becomes NaN at a NaN or +inf.
  for (int c = 0; c < classes; ++c) {
    Floats x = tile[c];
    top.prediction = x > top.first ? c + Ints{} : top.prediction;
    top.second = Max(Min(x, top.first), top.second);
    top.first = Max(x, top.first);
    probe += Max(Floats{}, x) * 0;
  }
  top.prediction = (probe == 0) & (top.first > -kInf) ? top.prediction : -1 + Ints{};
  return top;
}

UQ_INLINE Floats Pick(const Floats* tile, int classes, Ints index) {
  Floats picked{};
  for (int lane = 0; lane < kLanes; ++lane) {
    picked[lane] = tile[std::clamp<int>(index[lane], 0, classes - 1)][lane];
  }
  return picked;
}

// The logit that the other classes are measured from: the best of them, if any is possible.
UQ_INLINE Floats Offset(Floats first, Floats second) {
  return first - second < kMaxMargin ? second : first;
}

UQ_INLINE Floats OtherGap(const Floats* tile, int c, Ints prediction, Floats offset) {
  return prediction == c ? Splat(-kInf) : tile[c] - offset;
}

// The sums of w, w^2 and w * gap, where w = exp(gap).
UQ_INLINE void AddRaw(Floats weight, Floats gap, Floats* sums) {
  sums[0] += weight;
  sums[1] += weight * weight;
  sums[2] += weight * gap;
}

// The sums of w t^k for k = 0..4, where w = exp(t), and then of w^2 t^k.
template <bool kSquares>
UQ_INLINE void AddMoments(Floats t, Floats* sums) {
  t = Clamp(t);
  Floats w = Exp(t), wt = w * t, wtt = wt * t;
  sums[0] += w;
  sums[1] += wt;
  sums[2] += wtt;
  sums[3] += wtt * t;
  sums[4] += wtt * (t * t);
  if constexpr (kSquares) {
    sums[5] += w * w;
    sums[6] += w * wt;
    sums[7] += wt * wt;
    sums[8] += wt * wtt;
    sums[9] += wtt * wtt;
  }
}

// One tile of every member, and the sum of some of them.
//
// With kLogs the tiles hold log-probabilities, which is exact for any logits. Without it they hold
// probabilities, which is several times as fast, and exact for every row that Load does not mark.
template <bool kLogs>
class Ensemble {
 public:
  Ensemble(int members, int classes)
      : classes_(classes), stride_(RoundUp(classes)), tiles_(members * stride_), total_(stride_),
        gaps_(classes), entropies_(members), predictions_(members), votes_(classes) {}

  // `all` holds the members one after another. Marks the rows in which a probability underflows.
  Ints Load(const Matrix& all, const std::set<int32_t>& members, Span span) {
    int64_t rows = all.rows / predictions_.size();
    Ints underflows{};
    for (int64_t member : members) {
      Floats* tile = &tiles_[member * stride_];
      all.Load({member * rows + span.first, span.count}, tile);
      Top top = FindTop(tile, classes_);
      Floats lowest{};
      // The next member lies far away, and arrives from memory while this one is computed.
      const char* next = all.Row((member + 1) * rows % all.rows + span.first);
      int64_t step = span.count * all.Width();
      auto sums = SumOverClasses<2>(classes_, [&](int c, Floats* sums) {
        __builtin_prefetch(next + c * step);
        Floats gap = tile[c] - top.first, weight = Exp(Clamp(gap));
        lowest = Min(tile[c] > -kInf ? gap : Floats{}, lowest);
        sums[0] += weight;
        sums[1] += weight * Clamp(gap);
        tile[c] = kLogs ? gap : weight;
      });
      Floats log_total = Log(sums.of[0]), scale = 1 / sums.of[0];
      for (int c = 0; c < classes_; ++c) tile[c] = kLogs ? tile[c] - log_total : tile[c] * scale;
      entropies_[member] = log_total - sums.of[1] * scale;
      predictions_[member] = top.prediction;
      underflows |= lowest - log_total < kUnderflow + 4;
    }
    return underflows;
  }

  void Clear() {
    std::fill(total_.begin(), total_.end(), Splat(kLogs ? -kInf : 0));
    std::fill(votes_.begin(), votes_.end(), Ints{});
    size = 0, entropy = differing_pairs = Floats{}, is_spoiled = Ints{};
  }

  void Add(const int32_t* members, int count) {
    for (int c = 0; c < classes_; c += 4) {  // Four sums at a time stay in registers.
      Floats sums[4] = {total_[c], total_[c + 1], total_[c + 2], total_[c + 3]};
      for (int m = 0; m < count; ++m) {
        const Floats* own = &tiles_[members[m] * stride_ + c];
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) sums[i] = kLogs ? LogAddExp(sums[i], own[i]) : sums[i] + own[i];
      }
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) total_[c + i] = sums[i];
    }
    for (int m = 0; m < count; ++m, ++size) {
      Ints prediction = predictions_[members[m]], agreeing{};
      for (int lane = 0; lane < kLanes; ++lane) {
        agreeing[lane] = votes_[std::max<int>(prediction[lane], 0)][lane]++;
      }
      differing_pairs += ToFloats(size - agreeing);
      entropy += entropies_[members[m]];
      is_spoiled |= prediction < 0;
    }
  }

  UQ_INLINE static Floats AsLog(Floats x) { return kLogs ? x : Log(x); }
  Floats OrNaN(Floats x) const { return is_spoiled ? Splat(kNaN) : x; }
  Floats Logit(int c) const { return OrNaN(AsLog(total_[c])); }

  // Fills `fields` with the seven of the survey, and then with the moments at beta.
  template <bool kSquares>
  void Summarise(Ints labels, float beta, Floats* fields) {
    const Floats* total = total_.data();
    Top top = FindTop(total, classes_);
    Floats first = AsLog(top.first), second = AsLog(top.second), offset = Offset(first, second);
    Floats scale = top.second > 0 ? 1 / top.second : Floats{};
    // Two short loops overlap their iterations better than one long one.
    Floats* gaps = gaps_.data();
    auto raw = SumOverClasses<3>(classes_, [&](int c, Floats* sums) {
      Floats other = top.prediction == c ? Splat(kLogs ? -kInf : 0) : total[c];
      Floats gap = gaps[c] = AsLog(other) - offset;
      AddRaw(kLogs ? Exp(Clamp(gap)) : other * scale, Clamp(gap), sums);
    });
    constexpr int kCount = kSquares ? 10 : 5;
    auto moments = SumOverClasses<kCount>(
        classes_, [&](int c, Floats* sums) { AddMoments<kSquares>(beta * gaps[c], sums); });
    fields[0] = is_spoiled ? Splat(-1) : ToFloats(top.prediction);
    fields[1] = first;
    fields[2] = second;
    fields[3] = AsLog(Pick(total, classes_, labels));
    std::copy_n(raw.of, 3, fields + 4);
    std::copy_n(moments.of, kCount, fields + 7);
  }

  int size = 0;
  Floats entropy{}, differing_pairs{};
  Ints is_spoiled{};

 private:
  int classes_;
  int64_t stride_;
  std::vector<Floats> tiles_, total_, gaps_, entropies_;
  std::vector<Ints> predictions_, votes_;
};

}  // namespace uq
