// 3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3), from Lavin and Gray (2016), arXiv:1509.09308.
//
// A patch of 4 x 4 outputs is At [(G kernel Gt) * (Bt inputs B)] A. The product in the middle is
// taken at 36 points, where the plain sum has 144 terms. Over all patches and channels, it is one
// matrix product for each point.
#pragma once

#include <algorithm>
#include <vector>

#include "rows.h"

namespace uq::winograd {

constexpr int kPoints = 36;
// A matrix product keeps this block of sums in registers.
constexpr int kBlockRows = 6, kBlockColumns = 2 * kLanes;

constexpr float kBt[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                             {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
constexpr float kG[6][3] = {{1.f / 4, 0, 0},
                            {-1.f / 6, -1.f / 6, -1.f / 6},
                            {-1.f / 6, 1.f / 6, -1.f / 6},
                            {1.f / 24, 1.f / 12, 1.f / 6},
                            {1.f / 24, -1.f / 12, 1.f / 6},
                            {0, 0, 1}};
constexpr float kAt[4][6] = {
    {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};

// The matrices that act on a square of kFrom x kFrom values and give kTo x kTo.
struct Inputs {
  static constexpr int kFrom = 6, kTo = 6;
  static constexpr float At(int to, int from) { return kBt[to][from]; }
};
struct Weights {
  static constexpr int kFrom = 3, kTo = 6;
  static constexpr float At(int to, int from) { return kG[to][from]; }
};
struct Outputs {
  static constexpr int kFrom = 6, kTo = 4;
  static constexpr float At(int to, int from) { return kAt[to][from]; }
};
template <class M>
struct Transposed {
  static constexpr int kFrom = M::kTo, kTo = M::kFrom;
  static constexpr float At(int to, int from) { return M::At(from, to); }
};

template <class M>
UQ_INLINE Floats Combine(int to, const Floats* line) {
  Floats sum = Splat(-0.f);  // The compiler drops an addition of -0, but not of 0.
#pragma GCC unroll 6
  for (int from = 0; from < M::kFrom; ++from) {
    if (M::At(to, from) != 0) sum += M::At(to, from) * line[from];
  }
  return sum;
}

// M x Mt for a vector of channels, where x is read(row, column).
template <class M, class Read, class Write>
UQ_INLINE void Transform(Read read, Write write) {
  Floats half[M::kTo][M::kFrom];
#pragma GCC unroll 6
  for (int column = 0; column < M::kFrom; ++column) {
    Floats line[M::kFrom];
#pragma GCC unroll 6
    for (int row = 0; row < M::kFrom; ++row) line[row] = read(row, column);
#pragma GCC unroll 6
    for (int row = 0; row < M::kTo; ++row) half[row][column] = Combine<M>(row, line);
  }
#pragma GCC unroll 6
  for (int row = 0; row < M::kTo; ++row) {
#pragma GCC unroll 6
    for (int column = 0; column < M::kTo; ++column) write(row, column, Combine<M>(column, half[row]));
  }
}

// A matrix for each point, in memory that a thread keeps between calls. Its padding means nothing.
struct Points {
  static constexpr int kLine = 16;
  int64_t row_stride, point_stride;
  float* data;

  // Strides of an odd number of cache lines spread the rows over all of the cache.
  Points(std::vector<float>& memory, int64_t rows, int64_t columns)
      : row_stride(OddLines((columns + kBlockColumns - 1) / kBlockColumns * kBlockColumns)),
        point_stride(OddLines((rows + kBlockRows) * row_stride)) {
    size_t size = kPoints * point_stride + kLine;
    if (memory.size() < size) memory.resize(size);
    data = memory.data() + -(reinterpret_cast<uintptr_t>(memory.data()) / sizeof(float)) % kLine;
  }

  static int64_t OddLines(int64_t floats) { return ((floats + kLine - 1) / kLine | 1) * kLine; }
  float* At(int point, int64_t row = 0) const { return data + point * point_stride + row * row_stride; }
};

// Calls use(channels) for each vector of them. The loop's body is compiled for whole vectors.
template <class Use>
UQ_INLINE void ForEachVector(int64_t count, Use use) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) use(Span{first, kLanes});
  if (first < count) use(Span{first, count - first});
}

// Transforms a square of pixels, of which the null ones are 0, into one row of `points`.
template <class M>
void ToPoints(const float* const* square, int64_t channels, Points points, int64_t row) {
  ForEachVector(channels, [&](Span span) __attribute__((always_inline)) {
    float* first = points.At(0, row) + span.first;
    Transform<M>(
        [&](int i, int j) __attribute__((always_inline)) {
          const float* pixel = square[i * M::kFrom + j];
          return pixel ? span.Read<Floats>(pixel) : Floats{};
        },
        [&](int i, int j, Floats x) __attribute__((always_inline)) {
          Span{0, kLanes}.Write(first + (6 * i + j) * points.point_stride, x);
        });
  });
}

// The other way. Null pixels are skipped.
template <class M>
void FromPoints(Points points, int64_t row, int64_t channels, float* const* square) {
  ForEachVector(channels, [&](Span span) __attribute__((always_inline)) {
    const float* first = points.At(0, row) + span.first;
    Transform<M>(
        [&](int i, int j) __attribute__((always_inline)) {
          return Unaligned<Floats>(first + (6 * i + j) * points.point_stride);
        },
        [&](int i, int j, Floats x) __attribute__((always_inline)) {
          if (float* pixel = square[i * M::kTo + j]) span.Write(pixel, x);
        });
  });
}

// Images [batch, height, width, channels], cut into patches of 4 x 4.
template <class T>
struct Images {
  T* data;
  int64_t batch, height, width, channels;

  int64_t Across() const { return (width + 3) / 4; }
  int64_t PerImage() const { return Across() * ((height + 3) / 4); }
  int64_t Patches() const { return batch * PerImage(); }

  // A patch's pixels, with a border if kSide is 6. Those outside the image are null.
  template <int kSide>
  void Locate(int64_t patch, T** square) const {
    constexpr int kBorder = (kSide - 4) / 2;
    T* image = data + patch / PerImage() * height * width * channels;
    int64_t top = patch % PerImage() / Across() * 4 - kBorder, left = patch % Across() * 4 - kBorder;
    for (int64_t y = top; y < top + kSide; ++y) {
      for (int64_t x = left; x < left + kSide; ++x) {
        bool is_inside = 0 <= y && y < height && 0 <= x && x < width;
        *square++ = is_inside ? image + (y * width + x) * channels : nullptr;
      }
    }
  }

  template <class M>
  void Read(int64_t patch, Points points, int64_t row) const {
    T* square[M::kFrom * M::kFrom];
    Locate<M::kFrom>(patch, square);
    ToPoints<M>(square, channels, points, row);
  }

  void Write(int64_t patch, Points points, int64_t row) const {
    T* square[16];
    Locate<4>(patch, square);
    FromPoints<Outputs>(points, row, channels, square);
  }
};

// A kernel [3, 3, inputs, outputs]. Row i of its points holds the weights of input i.
template <class T>
struct Kernel {
  T* data;
  int64_t inputs, outputs;

  void Locate(int64_t input, T** square) const {
    for (int tap = 0; tap < 9; ++tap) square[tap] = data + (tap * inputs + input) * outputs;
  }

  void Read(int64_t input, Points points) const {
    T* square[9];
    Locate(input, square);
    ToPoints<Weights>(square, outputs, points, input);
  }

  void Write(int64_t input, Points points) const {
    T* square[9];
    Locate(input, square);
    FromPoints<Transposed<Weights>>(points, input, outputs, square);
  }
};

struct Product {
  int64_t rows, depth, columns;
  bool transposes_left = false, adds = false;

  // result = left right at one point, or result += that.
  void operator()(int point, Points left, Points right, Points result) const {
    int64_t down = transposes_left ? 1 : left.row_stride;
    int64_t along = transposes_left ? left.row_stride : 1;
    for (int64_t column = 0; column < columns; column += kBlockColumns) {
      for (int64_t row = 0; row < rows; row += kBlockRows) {
        const float *a = left.At(point) + row * down, *b = right.At(point) + column;
        float* block = result.At(point, row) + column;
        Floats sums[kBlockRows][2];
#pragma GCC unroll 12
        for (int i = 0; i < 2 * kBlockRows; ++i) {
          const float* place = block + i / 2 * result.row_stride + i % 2 * kLanes;
          sums[i / 2][i % 2] = adds ? Unaligned<Floats>(place) : Floats{};
        }
        for (int64_t k = 0; k < depth; ++k, a += along, b += right.row_stride) {
          Floats low = Unaligned<Floats>(b), high = Unaligned<Floats>(b + kLanes);
#pragma GCC unroll 6
          for (int i = 0; i < kBlockRows; ++i) {
            sums[i][0] += a[i * down] * low;
            sums[i][1] += a[i * down] * high;
          }
        }
#pragma GCC unroll 12
        for (int i = 0; i < 2 * kBlockRows; ++i) {
          Span{i % 2 * kLanes, kLanes}.Write(block + i / 2 * result.row_stride, sums[i / 2][i % 2]);
        }
      }
    }
  }
};

}  // namespace uq::winograd
