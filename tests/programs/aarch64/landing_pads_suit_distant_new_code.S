// Beyond 128 MiB the way to new code is an indirect jump, which BTI checks like any other.
//@ build: gcc -mbranch-protection=standard -nostartfiles -Wl,-z,force-bti
//@ cpu: max
//@ with: exercise.c guarded_start.S large_bss.c
//@ counts: exact
//@ entered: for_calls=40 for_both=40 signs_with_a=20 signs_with_b=20 by_table=20 without_a_pad=20
#include "landing_pads_stay_at_indirect_targets.S"
