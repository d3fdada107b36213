// Lets benchmarks/sweep/routes.py time a copy without one of its special routes.
#pragma once

namespace ext::cpu {

#ifndef EXT_ROUTE_SWITCH

// Names a special route, where it has been found to apply. Without it the copy is still correct.
constexpr bool is_on(const char* /*route*/) {
  return true;
}

#else

// A route is known by the address of its name, so that testing the switch costs next to nothing.
struct RouteSwitch {
  const char* off;        // if null, all routes are on and are recorded, which needs one thread
  const char* taken[32];  // ends at the first null
};

extern "C" {
[[gnu::visibility("default")]] inline RouteSwitch ext_route_switch;
}

inline bool is_on(const char* route) {
  if (ext_route_switch.off) return route != ext_route_switch.off;
  const char** entry = ext_route_switch.taken;
  while (*entry && *entry != route) ++entry;
  *entry = route;
  return true;
}

#endif

}  // namespace ext::cpu
