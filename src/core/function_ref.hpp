#pragma once

namespace fewbits::detail {

template <class Signature>
class FunctionRef;

/// A parameter that takes any lambda, and must not outlive the call. Each lambda costs the compiler
/// one function here, and about twenty in a std::function.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)  // NOLINT(google-explicit-constructor)
      : callable_(static_cast<const void*>(&callable)), call_(&call<Callable>) {}

  Result operator()(Args... args) const { return call_(callable_, static_cast<Args&&>(args)...); }

 private:
  template <class Callable>
  static Result call(const void* callable, Args... args) {
    return (*static_cast<const Callable*>(callable))(static_cast<Args&&>(args)...);
  }

  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace fewbits::detail
