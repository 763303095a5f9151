// Compiled once per instruction set, with PT_ISA as its name.
#include "cpu/kernels.h"

#include "cpu/capture_runs.h"
#include "cpu/compare_tiles.h"
#include "cpu/resample.h"
#include "cpu/sum_rows.h"

#define PT_QUOTE(name) #name
#define PT_NAME(name) PT_QUOTE(name)

namespace pt::PT_ISA {

extern const Kernels kKernels = {PT_NAME(PT_ISA), compare_tiles<float>, compare_tiles<double>,
                                 sum_row,         capture_piece,        sum_resample};

}  // namespace pt::PT_ISA
