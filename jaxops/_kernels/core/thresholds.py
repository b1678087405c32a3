"""Every number that a method is tuned by, each with its reason."""

# The schedule of a window.

# A pass is modelled to cost PASS_COST plus the square of its taps, because loops with many
# taps vectorise badly. Past MAX_AXIS_TAPS, two passes are cheaper than one.
PASS_COST, MAX_AXIS_TAPS = 30, 7
# A 3x3 window is one stage, so that its backward pass needs one byte per output. A larger window
# that tiles its input is reshaped and reduced, which takes one pass where stages take several.
MAX_STAGE_TAPS = 9

# CPU.

# With fewer elements than a vector register behind it, an axis is itself the vectorised loop.
VECTOR_WIDTH = 8
# How many slabs of an axis one pass merges. Fewer leave more to reduce, and more are no faster.
SLABS = 8
# Slabs of a last axis are read at half speed unless they span a kilobyte at most, or each has a
# page to itself. An axis between the two is first cut into rows, of the first length that divides.
ROWS, MAX_CUT_INTO_ROWS = range(256, 95, -1), 8192
# From this stride on, strided slices of the innermost axis are slower than the library's windows,
# so long as those read each element only a few times.
LIBRARY_STRIDE, LIBRARY_READS = 32, 8
# Up to this many taps along another axis, its sum is faster than two stages.
LIBRARY_TAPS = 32
# The library shares the rows before a reduced axis among threads, and vectorises the run behind it.
LIBRARY_ROWS, LIBRARY_RUN = 8, 16
# A gather is three times as fast at constant positions, which make a long axis a large program.
MAX_LISTED_POSITIONS = 4096

# A filter of more taps than this goes through them in turns, or it would compile for seconds.
MAX_UNROLLED_TAPS = 49

# A resize takes all its axes in one loop, up to this many reads per element of the larger array.
MAX_FUSED_RESIZE_READS = 4

# Compiled CPU kernels.

# A call costs about a microsecond, which is more than XLA takes for fewer elements than this.
NATIVE_ELEMENTS = 256
# A selection sets itself up for each segment. With more than this for each element, a sort wins.
NATIVE_SEGMENTS_PER_ELEMENT = 2
# Along a shorter axis, setting up each vector of series costs more than XLA's loop does.
NATIVE_AXIS = 16
# A kernel costs the same for any window. It wins once each element is in this many windows.
NATIVE_READS = 8
# It keeps a monoid for each tap and lane, which for a longer window would outgrow the input.
MAX_NATIVE_TAPS = 2**16
# A backward pass keeps several times as much.
MAX_PULLED_TAPS = 2**14
# With fewer taps, a sorting network is faster than sorting the elements once.
NATIVE_SELECTION_TAPS = 36
# XLA scatters a row of this many numbers as a vector, which adds faster than a kernel does.
SCATTERED_ROW = 4

# GPU.

# One kernel reads every tap for every output, from the cache. Up to a 7x7 window, that is less
# work than another pass over memory.
MAX_FUSED_TAPS = 49
# So is a larger window that reads each element only a few times, while one thread can walk it.
MAX_SPARSE_TAPS, MAX_SPARSE_READS = 1024, 16

# TPU.

# With a costly reducer and more reads than this of each element, stages are less work.
MAX_CUSTOM_READS = 32
# The compiler unrolls a window. Past this many reads it takes many minutes, and stages seconds.
MAX_TPU_READS = 256
# Up to this many bins get a slice each. With more, the program compiles too slowly.
MAX_BIN_SLICES = 32

# Bins, sliding windows and boxes.

# The most taps of a bin that one fused pass reads.
MAX_BIN_TAPS = 16
# Up to this many windows over one element are added in one loop. More take a reduction.
MAX_COVERS = 16
# On GPU, up to this many are read as shifts by one kernel.
MAX_FUSED_ROWS = 128
# Up to this many samples a side, a bin's taps are read at once. With more, or an adaptive number,
# a loop walks over the pixels under it in square tiles, so that no box costs more than its image.
MAX_SAMPLES, BOX_TILE = 2, 3

# Segments.

# A scatter adds one by one, so its error grows with the length of a segment. Up to this many
# elements, that is 3e-5 in float32 at the very worst.
MAX_ADDED_IN_TURN = 1024
# A longer segment gets an accumulator for about this many elements, and uses at least half of them.
ACCUMULATED = 256
# Sorted elements are merged in blocks. Every segment reads a whole one, so longer blocks are dear
# for short segments, and shorter ones leave more to merge across them.
RUN_BLOCK = 8

# Prefixes.

# Each element of a block is a turn of one loop, and on GPU a launch. Shorter blocks leave more of
# the work to the loop over the blocks, which takes a pass for each turn.
PREFIX_BLOCK = 16

# Quantiles, and windows that are copied out.

# A sorting network grows faster than its window, and past these sizes it compiles too slowly.
MAX_NETWORK_TAPS, MAX_GPU_NETWORK_TAPS = 49, 27
# How many taps one turn of a sweep reads.
TAPS_PER_TURN = 16
# A turn costs a pass over the input and a fixed time, whatever the number of windows. Where they
# are this far apart, or this few, sorting them is less work.
SORTING_STRIDE, SORTING_OUTPUTS = 256, 64
# A chunk of windows holds this many copies of the input to be sorted. It holds fewer for any other
# form, whose backward pass may keep a dozen arrays of that size.
CHUNK_COPIES, FORM_CHUNK_COPIES = 10, 3

# Norms.

# A whole exponent up to this is multiplied out. Beyond it, rounding errors grow too large.
MAX_WHOLE_EXPONENT = 16
# Below this exponent all powers are near 1, and a mean needs their distances from it.
SMALL_EXPONENT = 1
