// Each case draws one plan from its world, and runs it on that world's device.
#pragma once

#include "world.h"

void stack_case(World& world);
void unbind_copy_case(World& world);
void few_parts_case(World& world);
void transposed_case(World& world);
void odd_runs_case(World& world);
void array_case(World& world);
void upload_case(World& world);
void shard_case(World& world);
void range_case(World& world);
void ranges_case(World& world);
void pack_bounds_case(World& world);
