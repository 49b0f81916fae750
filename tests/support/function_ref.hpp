/// @file
/// A callable that is only borrowed, like C++26's std::function_ref. The tests pass hundreds of lambdas, and
/// std::function would compile fourteen functions for each.
#pragma once

#include <utility>

namespace test {

template <class Signature>
class FunctionRef;

/// For parameters only: the callable must outlive it.
template <class... Arguments>
class FunctionRef<void(Arguments...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable) : callable_(&callable), call_(call<Callable>) {}

  void operator()(Arguments... arguments) const { call_(callable_, std::forward<Arguments>(arguments)...); }

 private:
  template <class Callable>
  static void call(const void* callable, Arguments... arguments) {
    (*static_cast<const Callable*>(callable))(std::forward<Arguments>(arguments)...);
  }

  const void* callable_;
  void (*call_)(const void*, Arguments...);
};

}  // namespace test
