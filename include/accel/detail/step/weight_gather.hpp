/// @file
/// Gives every rank the weights that the others own, on the communication stream, in the type in which the model reads
/// them. A backend that takes parts gathers them in place. For the others they are packed into a buffer of equal parts.
#pragma once

#include <accel/detail/comm/executor.hpp>
#include <accel/detail/step/bucket_ranges.hpp>
#include <accel/detail/step/upload.hpp>
#include <accel/detail/step/weight_store.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

namespace accel::detail {

template <Backend B>
class WeightGather {
  using Device = typename B::Device;

 public:
  WeightGather(ProcessGroup<B>& group, const BucketPlan& plan, const WeightStore<B>& store, const Caller& caller)
      : group_(group),
        store_(store),
        caller_(caller),
        me_(static_cast<std::size_t>(group.rank())),
        ranks_(static_cast<std::size_t>(group.size())),
        wire_(group.device(), TakesParts<B> && plan.sharding < Sharding::weights ? 0 : largest_wire()),
        tiles_(group.device(), 0),
        guard_(group) {
    std::vector<CopyTile> tiles;
    // Weights that are gathered in the update are next read after the rest of it, which fills the cache.
    const bool outlast_cache = plan.sharding < Sharding::weights && plan.segments.size() * segment_size >= (4U << 20U);
    for (const Gather& gather : store.gathers()) {
      keeping_.push_back(TakesParts<B> ? route_in_place(gather, tiles) : route_by_wire(gather, true, tiles));
      keeping_.back().collective.outlasts_cache = outlast_cache;
      if (plan.sharding == Sharding::weights) serving_.push_back(route_by_wire(gather, false, tiles));
    }
    tiles_ = upload(group, tiles);
  }

  /// A collective call. Without `keep`, this rank gives its part, and leaves its working weights alone.
  void run(std::size_t g, bool keep = true) {
    const Route& route = keep ? keeping_[g] : serving_[g];
    auto& stream = group_.executor().streams().communication();
    Collective collective = route.collective;
    if constexpr (TakesParts<B>) collective.parts = &route.parts;
    stream.for_each_tile(route.after - route.before, CopyWeights{tiles_.data() + route.before});
    group_.executor().enqueue(collective, stream);
    stream.for_each_tile(route.end - route.after, CopyWeights{tiles_.data() + route.after});
  }

 private:
  struct Route {
    Collective collective;
    Parts parts;
    std::size_t before;  ///< Where the tiles begin that run before the collective, and those that run after it.
    std::size_t after = 0;
    std::size_t end = 0;
  };

  /// Where a run arrives. Floats that are whole on every rank travel as floats.
  [[nodiscard]] AnyPointer target(const Run& run) const {
    const auto& place = store_.place(run.parameter);
    return (place.whole ? place.stored : place.working) + run.offset;
  }
  [[nodiscard]] std::size_t bytes(const Run& run) const { return run.count * size_of(target(run).type); }
  [[nodiscard]] std::size_t padded(const Run& run) const { return round_up(bytes(run), 64); }

  [[nodiscard]] std::size_t part_bytes(const Gather& gather) const {
    std::vector<std::size_t> sizes(ranks_);
    for (const Run& run : gather.runs) sizes[run.owner] += padded(run);
    return *std::max_element(sizes.begin(), sizes.end());
  }

  [[nodiscard]] std::size_t largest_wire() const {
    std::size_t largest = 0;
    for (const Gather& one : store_.gathers()) largest = std::max(largest, part_bytes(one) * (one.root ? 1 : ranks_));
    return largest;
  }

  [[nodiscard]] Route begin_route(const Gather& gather, std::size_t first_tile) const {
    const bool broadcasts = gather.root && !TakesParts<B>;
    const Call call{.operation = broadcasts ? Operation::broadcast : Operation::all_gather,
                    .root = broadcasts ? static_cast<int>(*gather.root) : 0,
                    .count = part_bytes(gather),
                    .purpose = "sharded weights",
                    .caller = caller_};
    return {{call}, Parts(TakesParts<B> ? ranks_ : 0), first_tile};
  }

  void add_to_parts(Route& route, const Run& run, AnyPointer place) const {
    if constexpr (TakesParts<B>) append_range(route.parts[run.owner], {place.address, DataType::u8}, bytes(run));
  }

  Route route_in_place(const Gather& gather, std::vector<CopyTile>& tiles) const {
    Route route = begin_route(gather, tiles.size());
    for (const Run& run : gather.runs) {
      add_to_parts(route, run, target(run));
      if (run.owner == me_ && !store_.place(run.parameter).whole)
        tiles.push_back({run.count, store_.stored(run), target(run)});
    }
    route.after = tiles.size();
    for (const Run& run : gather.runs) {
      const AnyPointer copy = store_.working_copy(run.parameter) + run.offset;
      if (run.owner != me_ && copy) tiles.push_back({run.count, target(run), copy});
    }
    route.end = tiles.size();
    return route;
  }

  Route route_by_wire(const Gather& gather, bool keep, std::vector<CopyTile>& tiles) {
    Route route = begin_route(gather, tiles.size());
    std::vector<std::byte*> next(ranks_, wire_.data());
    for (std::size_t rank = 0; rank < ranks_ && !gather.root; ++rank) next[rank] += rank * route.collective.call.count;
    route.collective.send = next[me_];
    route.collective.receive = wire_.data();
    if constexpr (TakesParts<B>) route.collective.send = route.collective.receive = nullptr;

    std::vector<CopyTile> unpack;
    for (const Run& run : gather.runs) {
      const AnyPointer on_wire(std::exchange(next[run.owner], next[run.owner] + padded(run)), target(run).type);
      add_to_parts(route, run, on_wire);
      if (run.owner == me_) tiles.push_back({run.count, store_.stored(run), on_wire});
      if (keep && (run.owner != me_ || !store_.place(run.parameter).whole))
        unpack.push_back({run.count, on_wire, target(run), store_.working_copy(run.parameter) + run.offset});
    }
    route.after = tiles.size();
    tiles.insert(tiles.end(), unpack.begin(), unpack.end());
    route.end = tiles.size();
    return route;
  }

  ProcessGroup<B>& group_;
  const WeightStore<B>& store_;
  Caller caller_;
  std::size_t me_;
  std::size_t ranks_;
  Buffer<std::byte, Device> wire_;
  Buffer<CopyTile, Device> tiles_;
  std::vector<Route> keeping_;  // These two are by gather.
  std::vector<Route> serving_;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
