"""Every number that a method is tuned by, each with its reason."""

# XLA may work out at compile time what follows from a constant of up to this many elements.
MAX_FOLDED = 4096
# A compiled program holds memory maps, of which a process may have only so many. A user's function
# is another one for each value that it closes over, so only this many are kept.
MAX_REMEMBERED_FUNCTIONS = 32

# The schedule of a window.

# A pass is modelled to cost PASS_COST plus the square of its taps, because loops with many
# taps vectorise badly. Past MAX_AXIS_TAPS, two passes are cheaper than one.
PASS_COST, MAX_AXIS_TAPS = 30, 7
# A 3x3 window is one stage, so that its backward pass needs one byte per output. A larger window
# that tiles its input is reshaped and reduced, which takes one pass where stages take several.
MAX_STAGE_TAPS = 9

# CPU.

# LLVM vectorises the innermost loop. If the axes after an axis hold fewer elements than a vector
# register does, that axis counts as *innermost*, because its own loop is the one to vectorise.
VECTOR_WIDTH = 8
# A *slab* is a slice of an axis. One pass merges this many, element by element. Fewer leave more
# for later passes, and more are no faster.
SLABS = 8
# Axes of up to this many elements are merged in a loop or two, which is several times faster than
# XLA's own `reduce`.
MAX_MERGED_AXIS = 16
# The processor prefetches the slabs of a last axis well if all of them fit in a kilobyte, or each
# has a page to itself. At lengths between those it reads at half speed. Such an axis is first cut
# into rows, whose length is the first of `ROWS` that divides it.
ROWS, MAX_CUT_INTO_ROWS = range(256, 95, -1), 8192
# XLA has *built-in* vectorised code for a plain `reduce` and `reduce_window`. From this stride on,
# it beats strided slices of the innermost axis, if each element is in only a few windows.
BUILTIN_STRIDE, BUILTIN_READS = 32, 8
# Along any other axis, the built-in sum of up to this many taps is faster than two stages.
BUILTIN_TAPS = 32
# On JAX 0.10.2, the built-in sum is twenty times slower if more elements than this follow its axes.
MAX_BUILTIN_COLUMNS = 2**14
# A gather is three times as fast at constant positions, which make a long axis a large program.
MAX_LISTED_POSITIONS = 4096

# A filter of more taps than this goes through them in turns, or it would compile for seconds.
MAX_UNROLLED_TAPS = 49
# A plain max or min compiles faster, and runs up to twice as fast if it is not taken in turns.
MAX_UNROLLED_COMPARISONS = 128
# A turn passes over the whole input, whatever the stride. From this one on, copying the windows of
# such a filter out is less work.
COPIED_FILTER_STRIDE = 8

# A resize takes all its axes in one loop, up to this many reads per element of the larger array.
MAX_FUSED_RESIZE_READS = 4
# Up to this many taps along an axis are constants. More would slow the compiler down.
MAX_LISTED_TAPS = 2**19

# Compiled CPU kernels.

# A call costs about a microsecond, which is more than XLA takes for fewer elements than this.
NATIVE_ELEMENTS = 256
# A selection sets itself up for each segment. With more than this for each element, a sort wins.
NATIVE_SEGMENTS_PER_ELEMENT = 2
# Along a shorter axis, setting up each vector of series costs more than XLA's loop does.
NATIVE_AXIS = 16
# A max over axes needs this many neighbours in memory to compare at once.
NATIVE_COMPARED_RUN = 32
# Along prefixes, each vector of series has to be set up. The heavier the merge, the shorter the
# axis that repays it.
NATIVE_PREFIXES = {"sum": 16, "max": 16, "min": 16, "mean": 16, "product": 16, "moments": 4}
# A kernel costs the same for any window. It wins once each element is in this many windows.
NATIVE_READS = 8
# The same for a second moment, on which XLA spends more.
NATIVE_MOMENT_READS = 5
# With no mask to count, XLA finds a sum or a max faster up to this many taps.
NATIVE_UNMASKED_TAPS = 128
# A kernel keeps a monoid for each tap and lane, which for a longer window would outgrow the input.
MAX_NATIVE_TAPS = 2**16
# A backward pass keeps several times as much.
MAX_PULLED_TAPS = 2**14
# With fewer taps, a sorting network is faster than sorting the elements once.
NATIVE_SELECTION_TAPS = 36
# Along a single series, a kernel wins at this fraction of the reads or the taps of a selection.
ONE_SERIES_FRACTION = 0.5
# XLA scatters a row of this many numbers as a vector, which adds faster than a kernel does.
SCATTERED_ROW = 4

# GPU.

# One launch can read every tap for every output, mostly from the cache. Up to a 7x7 window, that is
# less work than a second pass over memory.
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
# On GPU, one launch reads up to this many rows of a window as shifted slices.
MAX_FUSED_ROWS = 128
# Up to this many samples a side, a bin's taps are read at once. With more, or an adaptive number,
# a loop walks over the pixels under it in square tiles, so that no box costs more than its image.
MAX_SAMPLES, BOX_TILE = 2, 3

# Segments.

# A scatter adds one by one, so its error grows with the length of a segment. Up to this many
# elements, that is 3e-5 in float32 at the very worst.
MAX_ADDED_IN_TURN = 1024
# For ONNX, a sum along an axis of unknown length is taken in blocks of this many.
SYMBOLIC_BLOCK = 32
# On CPU, a sample of the ids says whether any segment is longer. It holds this many of such a one.
SAMPLES_OF_A_LONG_SEGMENT = 32
# A longer segment gets an accumulator for about this many elements, and uses at least half of them.
ACCUMULATED = 256
# Elements that are sorted by segment are merged in blocks of this many. Each segment reads a whole
# block, so longer ones waste work on short segments. Shorter ones leave more blocks to merge.
RUN_BLOCK = 8

# Prefixes.

# Each element of a block is a turn of one loop. Shorter blocks leave more of the work to the loop
# over the blocks, which takes a pass for each turn.
PREFIX_BLOCK = 16
# On GPU a block is unrolled. Longer ones move less memory, and compile more slowly.
GPU_PREFIX_BLOCK = 16

# Quantiles, and windows that are copied out.

# Each value of `q` adds to the program, so more than this take turns. Those of one turn share a
# sort, and each may need an array of the input's size in training.
MAX_RESULTS_AT_ONCE = 16
# A mode of up to this many elements compares all their pairs in one loop, which beats a sort. So
# does a quantile over axes. Each value of `q` takes loops of its own, so several share the limit.
MAX_COMPARED = 16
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
