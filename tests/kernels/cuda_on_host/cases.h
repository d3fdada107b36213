// A case generates one random plan from a World, and runs it on that world's device.
#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "world.h"

struct Case {
  void (*run)(World&);
  int seeds;  // how many it takes to launch every kernel that the case covers
};

inline std::map<std::string, Case>& all_cases() {
  static std::map<std::string, Case> cases;
  return cases;
}

// A file adds its own cases, by defining one of these at namespace scope.
struct AddCases {
  AddCases(std::initializer_list<std::pair<const std::string, Case>> cases) {
    for (const auto& named : cases) {
      if (!all_cases().insert(named).second) throw std::logic_error("two cases: " + named.first);
    }
  }
};
