// What XLA calls. Each handler has the arguments and results of the formula that bears its name.
#include <atomic>
#include <memory>
#include <optional>
#include <thread>

#include "rows.h"
#include "winograd.h"
#include "xla/ffi/api/ffi.h"

namespace uq {
namespace {

namespace ffi = xla::ffi;

// A thread takes about this many logits at a time.
constexpr int64_t kChunkWork = 1 << 15;

// The arrays of one call. Python fixes their types and shapes.
struct Call {
  ffi::ThreadPool pool;
  std::vector<ffi::AnyBuffer> arguments;
  std::vector<float*> results;

  template <class T>
  const T* Argument(int index) const {
    return static_cast<const T*>(arguments[index].untyped_data());
  }
  int64_t Size(int index) const { return arguments[index].element_count(); }

  // The first argument, with its leading axes flattened.
  Matrix Logits() const {
    auto type = arguments[0].element_type();
    int64_t classes = arguments[0].dimensions().back();
    return {type == ffi::F16    ? Matrix::kFloat16
            : type == ffi::BF16 ? Matrix::kBFloat16
                                : Matrix::kFloat32,
            arguments[0].untyped_data(), Size(0) / classes, classes};
  }
};

// Hands out the tiles of `rows` rows to threads, a chunk at a time.
class Tiles {
 public:
  Tiles(int64_t rows, int64_t work_per_row)
      : rows_(rows), chunk_(RoundUp(kChunkWork / work_per_row + 1)) {}

  int64_t Chunks() const { return (rows_ + chunk_ - 1) / chunk_; }
  bool AreDone() const { return done_ == rows_; }

  // Each thread that finds work makes its own worker, which holds its scratch memory.
  template <class MakeWorker>
  void Work(const MakeWorker* make_worker) {
    int64_t start = next_.fetch_add(chunk_);
    if (start >= rows_) return;  // The call may be over, and `make_worker` gone.
    auto worker = (*make_worker)();
    for (; start < rows_; start = next_.fetch_add(chunk_)) {
      int64_t end = std::min(start + chunk_, rows_);
      for (int64_t first = start; first < end; first += kLanes) {
        worker(Span{first, std::min<int64_t>(kLanes, end - first)});
      }
      done_ += end - start;
    }
  }

 private:
  const int64_t rows_, chunk_;
  std::atomic<int64_t> next_{0}, done_{0};
};

// The caller works too, and waits only for chunks that are running, so a busy pool cannot block it.
template <class MakeWorker>
void ForEachSpan(Call& call, int64_t rows, int64_t work_per_row, MakeWorker make_worker) {
  auto tiles = std::make_shared<Tiles>(rows, work_per_row);
  for (int64_t i = 1; i < std::min(call.pool.num_threads(), tiles->Chunks() / 2); ++i) {
    call.pool.Schedule([tiles, make = &make_worker] { tiles->Work(make); });
  }
  tiles->Work(&make_worker);
  while (!tiles->AreDone()) std::this_thread::yield();
}

// Calls use(item) for items that are each worth a chunk.
template <class Use>
void ForEachItem(Call& call, int64_t count, Use use) {
  ForEachSpan(call, count * kLanes, kChunkWork, [&] {
    return [&](Span span) { use(span.first / kLanes); };
  });
}

// Calls use(span, tile, classes) for each tile of one model's logits.
template <class Use>
void ForEachTile(Call& call, Use use) {
  Matrix logits = call.Logits();
  ForEachSpan(call, logits.rows, logits.classes, [&] {
    return [&, tile = std::vector<Floats>(RoundUp(logits.classes))](Span span) mutable {
      logits.Load(span, tile.data());
      use(span, tile.data(), logits.classes);
    };
  });
}

void TopClass(Call& call) {
  ForEachTile(call, [&](Span span, const Floats* tile, int classes) {
    Top top = FindTop(tile, classes);
    auto total = SumOverClasses<1>(
        classes, [&](int c, Floats* sums) { sums[0] += Exp(Clamp(tile[c] - top.first)); });
    span.Write(call.results[0], ToFloats(top.prediction));
    span.Write(call.results[1], top.prediction < 0 ? Splat(kNaN) : 1 / total.of[0]);
  });
}

void Survey(Call& call) {
  ForEachTile(call, [&](Span span, const Floats* tile, int classes) {
    Top top = FindTop(tile, classes);
    Floats offset = Offset(top.first, top.second);
    auto sums = SumOverClasses<3>(classes, [&](int c, Floats* sums) {
      Floats gap = Clamp(OtherGap(tile, c, top.prediction, offset));
      AddRaw(Exp(gap), gap, sums);
    });
    Floats at_label = Pick(tile, classes, span.Read<Ints>(call.Argument<int32_t>(1)));
    Floats fields[] = {ToFloats(top.prediction), top.first, top.second, at_label};
    for (int i = 0; i < 7; ++i) span.Write(call.results[i], i < 4 ? fields[i] : sums.of[i - 4]);
  });
}

template <bool kSquares>
void MomentsOf(Call& call) {
  constexpr int kCount = kSquares ? 10 : 5;
  ForEachTile(call, [&](Span span, const Floats* tile, int classes) {
    Ints prediction = span.Read<Ints>(call.Argument<int32_t>(1));
    Floats offset = span.Read<Floats>(call.Argument<float>(2));
    Floats beta = span.Read<Floats>(call.Argument<float>(3));
    auto sums = SumOverClasses<kCount>(classes, [&](int c, Floats* sums) {
      AddMoments<kSquares>(beta * OtherGap(tile, c, prediction, offset), sums);
    });
    for (int i = 0; i < kCount; ++i) span.Write(call.results[i], sums.of[i]);
  });
}

void Moments(Call& call) {
  call.results.size() == 10 ? MomentsOf<true>(call) : MomentsOf<false>(call);
}

void OctaveTotals(Call& call) {
  constexpr int kOctaves = 5;
  int64_t steps = call.Size(3);
  ForEachTile(call, [&](Span span, const Floats* tile, int classes) {
    Ints prediction = span.Read<Ints>(call.Argument<int32_t>(1));
    Floats offset = span.Read<Floats>(call.Argument<float>(2));
    for (int64_t step = 0; step < steps; ++step) {
      float beta = call.Argument<float>(3)[step];
      auto sums = SumOverClasses<kOctaves>(classes, [&](int c, Floats* sums) {
        Floats weight = Exp(Clamp(beta * OtherGap(tile, c, prediction, offset)));
#pragma GCC unroll 8
        for (int i = 0; i < kOctaves; ++i, weight *= weight) sums[i] += weight;
      });
      for (int i = 0; i < kOctaves; ++i) span.Write(call.results[i * steps + step], sums.of[i]);
    }
  });
}

// Calls use(ensemble, subset, span, is_wanted, write) for each subset, and writes the two
// results on their diversity. The arguments begin with members, orders, order_index and size.
template <class Use>
void ForEachSubset(Call& call, Use use) {
  Matrix all = call.Logits();
  int members = call.arguments[0].dimensions()[0], subsets = call.Size(2);
  int64_t rows = all.rows / members;
  const int32_t *order_index = call.Argument<int32_t>(2), *sizes = call.Argument<int32_t>(3);
  // A traced call cannot check the indices, and discards its results if they are wrong.
  std::vector<int32_t> orders(call.Argument<int32_t>(1), call.Argument<int32_t>(1) + call.Size(1));
  for (int32_t& member : orders) member = std::clamp(member, 0, members - 1);
  std::set<int32_t> used;
  for (int s = 0; s < subsets && used.size() < size_t(members); ++s) {
    const int32_t* order = &orders[int64_t{order_index[s]} * members];
    used.insert(order, order + sizes[s]);
  }

  auto visit = [&](auto& ensemble, Span span, Ints is_wanted) {
    bool keeps_some = Any(~is_wanted);
    for (int s = 0; s < subsets; ++s) {
      if (s == 0 || order_index[s] != order_index[s - 1] || sizes[s] < ensemble.size) {
        ensemble.Clear();
      }
      const int32_t* order = &orders[int64_t{order_index[s]} * members];
      ensemble.Add(order + ensemble.size, sizes[s] - ensemble.size);
      auto write = [&, own = Span{s * rows + span.first, span.count}](int result, Floats values) {
        float* array = call.results[result];
        own.Write(array, keeps_some ? (is_wanted ? values : own.Read<Floats>(array)) : values);
      };
      write(0, ensemble.OrNaN(ensemble.entropy));
      write(1, ensemble.OrNaN(ensemble.differing_pairs));
      use(ensemble, s, span, is_wanted, write);
    }
  };
  ForEachSpan(call, rows, all.classes * (members + subsets), [&] {
    return [&, quick = Ensemble<false>(members, all.classes),
            exact = std::optional<Ensemble<true>>()](Span span) mutable {
      Ints underflows = quick.Load(all, used, span);
      if (Any(~underflows)) visit(quick, span, ~Ints{});
      if (!Any(underflows)) return;
      if (!exact) exact.emplace(members, all.classes);
      exact->Load(all, used, span);
      visit(*exact, span, underflows);
    };
  });
}

void SubsetSums(Call& call) {
  bool squares = call.results.size() == 19;
  ForEachSubset(call, [&](auto& ensemble, int subset, Span span, Ints, auto write) {
    Ints labels = span.Read<Ints>(call.Argument<int32_t>(4));
    float beta = call.Argument<float>(5)[subset];
    Floats fields[17];
    if (squares) ensemble.template Summarise<true>(labels, beta, fields);
    else ensemble.template Summarise<false>(labels, beta, fields);
    for (size_t i = 2; i < call.results.size(); ++i) write(i, fields[i - 2]);
  });
}

void SubsetLogits(Call& call) {
  int64_t rows = call.arguments[0].dimensions()[1], classes = call.Logits().classes;
  ForEachSubset(call, [&](auto& ensemble, int subset, Span span, Ints is_wanted, auto) {
    float* first_row = call.results[2] + (subset * rows + span.first) * classes;
    for (int64_t c = 0; c < classes; c += kLanes) {
      Span columns{c, std::min<int64_t>(kLanes, classes - c)};
      Floats square[kLanes] = {};
      for (int i = 0; i < columns.count; ++i) square[i] = ensemble.Logit(c + i);
      Transpose(square);
      for (int lane = 0; lane < span.count; ++lane) {
        if (is_wanted[lane]) columns.Write(first_row + lane * classes, square[lane]);
      }
    }
  });
}

// A stable radix sort of int32 keys. A second result, if there is one, gets their indices.
void SortKeys(Call& call) {
  constexpr int kBits = 11, kBuckets = 1 << kBits, kRounds = 3;
  constexpr uint32_t kSign = 1u << 31;
  int64_t size = call.Size(0);
  auto digit = [](uint64_t pair, int round) { return pair >> (32 + kBits * round) & (kBuckets - 1); };
  std::unique_ptr<uint64_t[]> memory(new uint64_t[2 * size]);
  uint64_t *from = memory.get(), *to = from + size;
  uint32_t places[kRounds][kBuckets] = {};
  for (int64_t i = 0; i < size; ++i) {
    from[i] = uint64_t{call.Argument<uint32_t>(0)[i] ^ kSign} << 32 | i;
#pragma GCC unroll 3
    for (int round = 0; round < kRounds; ++round) ++places[round][digit(from[i], round)];
  }
  for (int round = 0; round < kRounds; ++round, std::swap(from, to)) {
    uint32_t before = 0;
    for (uint32_t& place : places[round]) before += std::exchange(place, before);
    for (int64_t i = 0; i < size; ++i) to[places[round][digit(from[i], round)]++] = from[i];
  }
  auto* keys = reinterpret_cast<uint32_t*>(call.results[0]);
  for (int64_t i = 0; i < size; ++i) keys[i] = from[i] >> 32 ^ kSign;
  if (call.results.size() == 1) return;
  auto* indices = reinterpret_cast<uint32_t*>(call.results[1]);
  for (int64_t i = 0; i < size; ++i) indices[i] = from[i];
}

winograd::Images<const float> ImagesOf(const Call& call, int index) {
  auto shape = call.arguments[index].dimensions();
  return {call.Argument<float>(index), shape[0], shape[1], shape[2], shape[3]};
}

// Fresh memory would cost a page fault for every page in every call.
thread_local std::vector<float> kernel_memory, input_memory, output_memory;

void Convolve(Call& call) {
  using namespace winograd;
  constexpr int64_t kPatches = 8 * kBlockRows;
  Images<const float> in = ImagesOf(call, 0);
  Kernel<const float> kernel{call.Argument<float>(1), in.channels, call.Size(1) / 9 / in.channels};
  Images<float> out{call.results[0], in.batch, in.height, in.width, kernel.outputs};
  Points weights(kernel_memory, kernel.inputs, kernel.outputs);
  ForEachItem(call, kernel.inputs, [&](int64_t input) { kernel.Read(input, weights); });
  ForEachItem(call, (in.Patches() + kPatches - 1) / kPatches, [&](int64_t item) {
    int64_t first = item * kPatches, count = std::min(kPatches, in.Patches() - first);
    Points inputs(input_memory, kPatches, in.channels), sums(output_memory, kPatches, out.channels);
    for (int64_t i = 0; i < count; ++i) in.Read<Inputs>(first + i, inputs, i);
    Product multiply{count, in.channels, out.channels};
    for (int point = 0; point < kPoints; ++point) multiply(point, inputs, weights, sums);
    for (int64_t i = 0; i < count; ++i) out.Write(first + i, sums, i);
  });
}

// Threads share out the points, so the order of the sums does not depend on how many there are.
void KernelGradient(Call& call) {
  using namespace winograd;
  constexpr int64_t kPatches = 256, kPatchesPerItem = 16;
  Images<const float> in = ImagesOf(call, 0), out = ImagesOf(call, 1);
  Points inputs(input_memory, kPatches, in.channels), outputs(output_memory, kPatches, out.channels);
  Points sums(kernel_memory, in.channels, out.channels);
  for (int64_t first = 0; first < in.Patches(); first += kPatches) {
    int64_t count = std::min(kPatches, in.Patches() - first);
    ForEachItem(call, (count + kPatchesPerItem - 1) / kPatchesPerItem, [&](int64_t item) {
      for (int64_t i = item * kPatchesPerItem; i < std::min(count, (item + 1) * kPatchesPerItem); ++i) {
        in.Read<Inputs>(first + i, inputs, i);
        out.Read<Transposed<Outputs>>(first + i, outputs, i);
      }
    });
    Product multiply{in.channels, count, out.channels, /*transposes_left=*/true, /*adds=*/first > 0};
    ForEachItem(call, kPoints, [&](int64_t point) { multiply(point, inputs, outputs, sums); });
  }
  Kernel<float> kernel{call.results[0], in.channels, out.channels};
  ForEachItem(call, kernel.inputs, [&](int64_t input) { kernel.Write(input, sums); });
}

ffi::Error Dispatch(ffi::ThreadPool pool, std::string_view name, ffi::RemainingArgs arguments,
                    ffi::RemainingRets results) {
  constexpr std::pair<std::string_view, void (*)(Call&)> kHandlers[] = {
      {"top_class", TopClass},         {"survey", Survey},          {"moments", Moments},
      {"octave_totals", OctaveTotals}, {"subset_sums", SubsetSums}, {"subset_logits", SubsetLogits},
      {"sort_keys", SortKeys},         {"convolve", Convolve},      {"kernel_gradient", KernelGradient}};
  Call call{pool, {}, {}};
  for (size_t i = 0; i < arguments.size(); ++i) {
    call.arguments.push_back(*arguments.get<ffi::AnyBuffer>(i));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    call.results.push_back(static_cast<float*>((*results.get<ffi::AnyBuffer>(i))->untyped_data()));
  }
  for (auto [known, handler] : kHandlers) {
    if (name != known) continue;
    if (call.Size(0) > 0) handler(call);
    return ffi::Error::Success();
  }
  return ffi::Error::InvalidArgument("The native kernel has no function of that name.");
}

}  // namespace
}  // namespace uq

XLA_FFI_DEFINE_HANDLER_SYMBOL(uq_jax_kernel, uq::Dispatch,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .Attr<std::string_view>("name")
                                  .RemainingArgs()
                                  .RemainingRets());
